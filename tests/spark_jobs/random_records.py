"""Random subjects, written as a `table` source, and random rules to ask of them.

Days and durations cluster on the multiples of ten, give or take one, so that every boundary is met often.
"""

import random
from dataclasses import dataclass, field
from datetime import date, timedelta

ORIGIN = date(2017, 1, 1)
LAST_DAY = 600
CODES = ("I509", "I5021", "E119", "E1165", "I2510", "N183", "J449", "Z0000")
# What each way of writing codes should match, worked out without the product's patterns.
MATCHES = {
    "I50.*": {"I509", "I5021"},
    "I50.21": {"I5021"},
    "E11": {"E119", "E1165"},
    "E11.x5": {"E1165"},
    "I20-I25": {"I2510"},
    "N18.1-N18.5": {"N183"},
    "J44.x": {"J449"},
}
DRUG = "00002322730"
TEST = "2345-7"
SETTINGS = ("inpatient", "emergency", "outpatient")


def on(day):
    return ORIGIN + timedelta(day)


@dataclass(frozen=True)
class Claim:
    day: int
    known: int
    setting: str | None
    codes: tuple[str, ...] = ()
    start: int | None = None
    amount: int = 0
    # A lab's result, as written, and its unit.
    result: str | None = None
    unit: str | None = None


@dataclass(frozen=True)
class Subject:
    id: str
    sex: str
    born: date
    death: int | None
    enrolment: list[tuple[int, int]]
    claims: list[Claim] = field(repr=False)


def _day(rng):
    return min(10 * rng.randrange(1, LAST_DAY // 10 + 1) + rng.choice([-1, 0, 0, 1]), LAST_DAY)


def _claims(rng, day):
    """One encounter: a lab, a fill, a visit, or a stay that transfers may prolong."""

    def known(day):
        return day + rng.choice([0, 0, 0, 1, 10, 30, 60])

    def claim(day, setting, start=None):
        codes = tuple(rng.sample(CODES, rng.choice([1, 1, 2])))
        return Claim(day, known(day), setting, codes, start, 100 * rng.randrange(1, 6))

    kind = rng.choices(["lab", "drug", *SETTINGS], [2, 1, 2, 1.5, 4])[0]
    if kind == "lab":
        result = rng.choice(["90", "100", "110", "120", "<100", "<110", ">100", ">=100", "<=100", ">90"])
        unit = rng.choice(["mg/dL", "mg/dL", "MG/DL", "mmol/L"])
        return [Claim(day, known(day), rng.choice(["emergency", "outpatient"]), result=result, unit=unit)]
    if kind == "drug":
        return [Claim(day, known(day), None, (DRUG,))]
    if kind != "inpatient":
        return [claim(day, kind) for _ in range(rng.choice([1, 1, 1, 2]))]
    claims = []
    for _ in range(rng.choice([1, 1, 2, 3])):
        start = day - rng.choice([0, 1, 9, 10])
        claims.append(claim(day, kind, start))
        day = start - rng.choice([-1, 0, 1, 2]) if start < day else start - 1
    return [each for each in claims if each.start >= 0]


def random_subjects(count, seed):
    rng = random.Random(seed)
    subjects = []
    for number in range(count):
        end = _day(rng)
        periods = [(rng.choice([0, 0, min(_day(rng), end)]), end), (end + rng.choice([1, 1, 2, 40]), 5000)]
        last = rng.choice([LAST_DAY, LAST_DAY, LAST_DAY, 250])
        days = [day for _ in range(rng.choice([1, 3, 6, 12, 25])) if (day := _day(rng)) <= last]
        claims = [claim for day in days for claim in _claims(rng, day)]
        if last < LAST_DAY:
            # Regular visitors who then fall silent.
            earlier = range(0, -rng.randrange(900), -rng.choice([30, 60, 120]))
            claims += [Claim(day, day, "outpatient", ("Z0000",), amount=100) for day in earlier]
        subjects.append(
            Subject(
                id=f"s{number}",
                sex=rng.choice("MF"),
                born=on(_day(rng)).replace(year=rng.choice([1950, 1951, 1952])),
                death=rng.choice([_day(rng), end + 31, end + 32]) if rng.random() < 0.2 else None,
                enrolment=periods[: rng.choice([1, 2, 2, 2])],
                claims=claims,
            )
        )
    return subjects


def as_table(subjects, with_enrolment):
    """The files, and the `source` section that reads them."""

    def text(header, rows):
        return (
            "\n".join([header, *(",".join("" if cell is None else str(cell) for cell in row) for row in rows)]) + "\n"
        )

    def when(day):
        return None if day is None else on(day)

    claims = [((each.id, on(c.day), on(c.known), c.setting), c) for each in subjects for c in each.claims]
    files = {
        "people.csv": text("id,sex,born,died", [(each.id, each.sex, each.born, when(each.death)) for each in subjects]),
        "claims.csv": text(
            "id,day,paid,setting,start,amount,dx1,dx2",
            [(*key, when(c.start), c.amount, *(*c.codes, None)[:2]) for key, c in claims if c.amount],
        ),
        "labs.csv": text(
            "id,day,paid,setting,test,result,unit", [(*k, TEST, c.result, c.unit) for k, c in claims if c.unit]
        ),
        "drugs.csv": text("id,day,paid,ndc", [(*key[:3], DRUG) for key, c in claims if DRUG in c.codes]),
    }
    dated = {"subject": "id", "date": "day", "known_on": "paid"}
    source = {
        "format": "table",
        "subjects": {"file": "people.csv", "subject": "id", "sex": "sex", "birth_date": "born", "death": "died"},
        "events": [
            dated
            | {"file": "claims.csv", "system": "icd10", "code": ["dx1", "dx2"]}
            | {"setting": "setting", "admitted": "start", "amount": "amount"},
            dated
            | {"file": "labs.csv", "kind": "lab", "system": "loinc", "code": "test"}
            | {"setting": "setting", "value": "result", "unit": "unit"},
            dated | {"file": "drugs.csv", "kind": "drug", "system": "ndc", "code": "ndc"},
        ],
    }
    if with_enrolment:
        periods = [(each.id, on(start), on(end)) for each in subjects for start, end in each.enrolment]
        files["cover.csv"] = text("id,start,end", periods)
        source["follow_up"] = {"file": "cover.csv", "subject": "id", "start": "start", "end": "end"}
    return files, source


def _random_leaf(rng, events):
    kind = rng.choices(["codes", "drug", "lab", "event"], [5, 1, 2, 3 * bool(events)])[0]
    if kind == "event":
        return {"event": rng.choice(events)}
    if kind == "drug":
        return {"ndc": [DRUG[:9]]}
    if kind == "lab":
        limit = rng.choice([100, 100, {"male": 100, "female": 110}])
        rule = {"lab": [TEST], rng.choice(["above", "below"]): limit, "unit": "mg/dl"}
        return rule | rng.choice([{}, {}, {"setting": ["outpatient"]}])
    rule = {"icd10": rng.sample(sorted(MATCHES), rng.choice([1, 2, 3]))}
    settings = [["inpatient"], ["inpatient"], ["outpatient"], ["inpatient", "emergency"]]
    rule |= {"setting": rng.choice(settings)} if rng.random() < 0.5 else {}
    return rule | ({"position": "primary"} if rng.random() < 0.25 else {})


def random_rule(rng, depth=2, events=("admission", "emergency_visit"), recent=False):
    if depth and rng.random() < 0.55:
        parts = [random_rule(rng, depth - 1, events, recent) for _ in range(rng.choice([2, 2, 3]))]
        rule = {"any": parts} if rng.random() < 0.6 else {"all": parts[:2]}
    else:
        rule = _random_leaf(rng, events)
    if rule.get("event") != "death" and rng.random() < 0.35:
        rule |= {"count": rng.choice([2, 2, 3]), "days_apart": rng.choice([0, 1, 10, 30])}
    if ("count" in rule or "all" in rule) and rng.random() < 0.6:
        rule["within_days"] = rng.choice([60, 100, 200] if "count" in rule else [0, 10, 100])
    if recent and rng.random() < 0.3:
        rule["last_days"] = rng.choice([70, 100, 200])
    return rule
