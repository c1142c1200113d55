"""The cohort rules in plain Python, one subject at a time, and random timelines to try them on."""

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

    def first(self, code):
        return min((day for day, theirs in self.claims if theirs == code), default=None)

    def visits(self, until):
        return sorted({day for day, _ in self.claims if day <= until})

    def spell(self, day):
        """The joined enrolment that holds the day."""
        spells = []
        for start, end in sorted(self.enrolment):
            if spells and start - spells[-1][1] - 1 <= 32:
                spells[-1][1] = max(end, spells[-1][1])
            else:
                spells.append([start, end])
        return next((spell for spell in spells if spell[0] <= day <= spell[1]), None)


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


def _by(day, until):
    return day is not None and day <= until


def _enrolled_until(spell, data_end):
    return data_end if spell[1] > data_end + 31 else spell[1]


def landmark(timeline, day, horizon, min_visits, with_enrolment, data_end, presuming=False):
    """(label, days, event), or None if the subject is not eligible. CAD is required, twice and 100 days apart."""
    visits, outcome = timeline.visits(day), timeline.first(OUTCOME)
    if with_enrolment:
        active = any(start <= day <= end for start, end in timeline.enrolment)
    else:
        active = any(day - 365 < visit for visit in visits)
    cad = [when for when, code in timeline.claims if code == CAD and when <= day]
    if not active or not cad or max(cad) - min(cad) < 100 or len(visits) < min_visits:
        return None
    if any(_by(when, day) for when in (outcome, timeline.death, timeline.first(EXCLUDED))):
        return None
    end = _enrolled_until(timeline.spell(day), data_end) if with_enrolment else timeline.visits(10**6)[-1]
    if presuming and not with_enrolment and data_end - end < 365:
        end = data_end
    for later in range(day + 1, day + horizon + 1):
        if later > end:
            return None, max(end - day, 0), "censored"
        if later in (outcome, timeline.death):
            return later == outcome, later - day, "outcome" if later == outcome else "death"
    return False, horizon, "none"


def case_control(timeline, window, min_visits):
    """(prediction date, label, stratum), or None."""
    outcome = timeline.first(OUTCOME)
    day = (outcome or timeline.visits(10**6)[-1]) - window
    visits = len(timeline.visits(day))
    stratum = (timeline.sex, timeline.born, visits, on(day).year, on(day).month)
    return (on(day), outcome is not None, stratum) if visits >= min_visits else None


def horizon(timeline, days, lead, mask, data_end):
    """(prediction date, label), or None. The index is the first CAD code."""
    index = timeline.first(CAD)
    if index is None or not (spell := timeline.spell(index)):
        return None
    enrolled_until = _enrolled_until(spell, data_end)
    end = min(enrolled_until, timeline.death or enrolled_until)
    outcome = timeline.first(OUTCOME) if _by(timeline.first(OUTCOME), end) else None
    if (outcome is None and end < index + days) or (outcome is not None and outcome < index + lead):
        return None
    day = (outcome or end) - mask
    return (on(day), _by(outcome, index + days)) if day >= index else None
