"""Where simulated visits take place. Sicker patients use the emergency room more, and return to hospital sooner."""

from dataclasses import dataclass

import numpy as np

from stablerisk.simulation.courses import YEAR
from stablerisk.simulation.patients import Patients

# MarketScan's STDPLAC and DSTATUS.
OFFICE = 11
HOSPITAL_CLINIC = 22
EMERGENCY_ROOM = 23
HOME = 1
TRANSFERRED = 2
DIED = 20

TRANSFER_DAYS = 4
READMISSION_DAYS = 30


@dataclass(frozen=True)
class Stays:
    """Arrays run over all visits; the last two mean something only where `is_stay`."""

    is_stay: np.ndarray
    admitted: np.ndarray
    status: np.ndarray


def sickness(patients: Patients, who: np.ndarray, when: np.ndarray) -> np.ndarray:
    """By visit: the log hazard ratio of the first outcome at enrolment, and 1 for each outcome diagnosed since."""
    first = patients.courses[0]
    log_ratio = np.log(first.hazard.rate_on(patients.start) * YEAR / first.outcome.yearly_rate)
    return np.asarray(log_ratio[who] + sum(when >= course.diagnosed[who] for course in patients.courses))


def _chance(log_odds: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def draw_places(rng: np.random.Generator, sick: np.ndarray) -> np.ndarray:
    planned = np.where(rng.random(len(sick)) < 0.2, HOSPITAL_CLINIC, OFFICE)
    return np.where(rng.random(len(sick)) < _chance(0.8 * sick - 4.6), EMERGENCY_ROOM, planned)


def with_returns(
    rng: np.random.Generator,
    patients: Patients,
    who: np.ndarray,
    when: np.ndarray,
    stay: np.ndarray,
    length: np.ndarray,
    sick: np.ndarray,
) -> Stays:
    """The next visit after a stay may be the end of another: of a transfer if it is soon, else of a readmission."""
    gap = np.diff(when, prepend=0)
    follows_stay = np.roll(stay, 1) & (np.diff(who, prepend=-1) == 0) & (gap <= READMISSION_DAYS)
    returns = follows_stay & ~stay & (rng.random(len(who)) < _chance(sick - 2.5))
    transfer = returns & (gap <= TRANSFER_DAYS)

    nights = 1 + rng.poisson(2, len(who))
    # A readmission begins at least two days after the discharge, or the two would be one stay.
    nights = np.where(transfer, gap, np.minimum(nights, gap - 2))
    nights[stay] = length
    status = np.select([when == patients.death[who], np.roll(transfer, -1)], [DIED, TRANSFERRED], HOME)
    return Stays(stay | returns, when - nights, status)
