"""Where care was given, from the code sets of US claims and from plain words."""

import re

INPATIENT = "inpatient"
EMERGENCY = "emergency"
OUTPATIENT = "outpatient"
# Skilled nursing and hospice care are neither a hospital stay nor an outpatient visit, so they have no setting.
SETTING_WORDS: dict[str, str | None] = {
    **dict.fromkeys(("inpatient", "ip", "imp", "acute inpatient", "hospital"), INPATIENT),
    **dict.fromkeys(("emergency", "er", "ed", "emer", "emergency room", "emergency department"), EMERGENCY),
    **dict.fromkeys(("outpatient", "op", "office", "office visit", "ambulatory", "amb", "av", "clinic"), OUTPATIENT),
    **dict.fromkeys(("wellness", "urgentcare", "urgent care", "virtual", "telehealth", "home"), OUTPATIENT),
    **dict.fromkeys(("snf", "hospice", "other", "unknown")),
}
_EMERGENCY_SERVICE = re.compile(r"9928[1-5]|G038[0-4]")
_EMERGENCY_REVENUE = re.compile(r"0?(45\d|981)")
_FACILITY_PLACES = (31, 32, 33, 34, 54, 55, 56, 61)


def is_emergency_service(hcpcs: str | None) -> bool:
    return bool(_EMERGENCY_SERVICE.fullmatch(hcpcs or ""))


def by_revenue_code(code: str | None) -> str | None:
    return EMERGENCY if _EMERGENCY_REVENUE.fullmatch(code or "") else None


def by_bill_type(code: str | None) -> str | None:
    """The first two digits give the facility and the kind of care.

    >>> by_bill_type("0111"), by_bill_type("131"), by_bill_type("211")
    ('inpatient', 'outpatient', None)
    """
    facility = (code or "").lstrip("0")[:2]
    if facility in ("11", "12", "41"):
        return INPATIENT
    return OUTPATIENT if facility in ("13", "14", "43", "83", "85") or facility.startswith("7") else None


def by_place_of_service(code: str | None) -> str | None:
    """
    >>> by_place_of_service("21"), by_place_of_service("23"), by_place_of_service("02"), by_place_of_service("31")
    ('inpatient', 'emergency', 'outpatient', None)
    """
    if code is None or not code.isdecimal() or int(code) in _FACILITY_PLACES:
        return None
    return {21: INPATIENT, 51: INPATIENT, 23: EMERGENCY}.get(int(code), OUTPATIENT)
