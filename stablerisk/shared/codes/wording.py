"""A source code in a reader's words, where no title is at hand."""

_SYSTEMS = {
    "icd9cm": "ICD-9",
    "icd9proc": "ICD-9",
    "icd10pcs": "ICD-10-PCS",
    "cpt": "CPT",
    "ndc": "NDC",
    "rxnorm": "RxNorm",
    "loinc": "LOINC",
    "snomed": "SNOMED",
}


def with_system(system: str, code: str) -> str:
    return f"{_SYSTEMS[system]} {code}" if system in _SYSTEMS else code


def code_in_words(kind: str, system: str, code: str) -> str:
    """
    >>> code_in_words("lab", "loinc", "1742-6=high"), code_in_words("diagnosis", "local", "afib")
    ('Lab test LOINC 1742-6, high', 'Diagnosis afib')
    """
    if kind != "lab":
        return f"{kind.capitalize()} {with_system(system, code)}"
    test, _, level = code.partition("=")
    # A numeric result falls in one of several bands, each named by its upper edge.
    level = "any result" if level == "any" else level.replace("up to", "in the band up to")
    return f"Lab test {with_system(system, test)}{', ' if level else ''}{level}"
