"""Simple random timelines in MarketScan's layout, for tests of splits, weights and storage."""

import random
from dataclasses import dataclass
from datetime import date, timedelta

ORIGIN = date(2013, 1, 1)
OUTCOME, CAD, EXCLUDED = "4280", "41401", "1550"


@dataclass
class Timeline:
    id: str
    sex: int
    born: int
    death: int | None
    claims: list[tuple[int, str]]
    enrolment: list[tuple[int, int]]


def on(day):
    return ORIGIN + timedelta(day)


def random_timelines(count, seed):
    """Days cluster on the multiples of 100, where the studies put their dates and horizons."""
    rng = random.Random(seed)

    def day():
        return 100 * rng.randrange(1, 12) + rng.choice([-1, 0, 0, 1, 35])

    timelines = []
    for number in range(count):
        codes = rng.choices([OUTCOME, CAD, EXCLUDED, "4019"], [0.6, 3, 0.2, 4], k=rng.randrange(1, 12))
        end = day()
        periods = [(rng.choice([0, 0, min(day(), end)]), end), (end + rng.choice([1, 20, 33, 34, 200]), 1400)]
        death = day() if rng.random() < 0.15 else None
        claims = [(day(), code) for code in codes]
        timelines.append(
            Timeline(
                f"s{number}",
                rng.choice([1, 2]),
                rng.choice([1950, 1960]),
                death,
                claims,
                periods[: rng.choice([1, 2, 2])],
            )
        )
    return timelines


def as_marketscan(timelines, with_enrolment=True):
    def text(header, rows):
        return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"

    files = {
        "demo.csv": text(
            "ENROLID,SEX,DOBYR,DEATHDT", [(t.id, t.sex, t.born, on(t.death) if t.death else "") for t in timelines]
        ),
        "outpat.csv": text("ENROLID,SVCDATE,DX1", [(t.id, on(day), code) for t in timelines for day, code in t.claims]),
        "enroll.csv": text("ENROLID,DTSTART,DTEND", [(t.id, on(a), on(b)) for t in timelines for a, b in t.enrolment]),
    }
    return {name: content for name, content in files.items() if with_enrolment or name != "enroll.csv"}
