"""`make demo`: on simulated claims, find a change of coding and adapt to it, and see it reach a model in service."""

import shutil
import sys
from pathlib import Path

import stablerisk
from stablerisk.cli import evidence, terminal

STUDY = Path(__file__).with_name("demo.yaml")
FOLDER = Path(__file__).parents[1] / "demo"
WORKSPACE = FOLDER / "workspace"
PATIENTS = 30_000


def say(*lines: str) -> None:
    sys.stdout.write("\n".join([*lines, ""]))
    sys.stdout.flush()


def main() -> None:
    say(f"1. Simulating {PATIENTS:,} patients, whose main diagnoses move to other codes in October 2015.")
    stablerisk.simulate(FOLDER / "claims", patients=PATIENTS, shifts=["coding"], harsh=True, format="parquet")

    # Spark and Ray start once for all three commands.
    with stablerisk.keep_engines():
        say("2. `run`: from the claims to a tested model, with a search for changes in the data.")
        trained = stablerisk.run(STUDY, WORKSPACE)
        say(*evidence.of_verdict(trained["verdict"]))

        say("3. `retrain`: putting a model in service as of July 2015, before the change.")
        stablerisk.retrain(STUDY, "2015-07-01", WORKSPACE)

        say("4. `monitor`: that model's health as of March 2016.", "")
        health = stablerisk.monitor(STUDY, "2016-03-01", WORKSPACE)
        say(*terminal.alerts(health), "")

    say(f"The report: {shutil.copy(trained['report'], FOLDER / 'report.html')}")
    say(f"The health page: {shutil.copy(health['report'], FOLDER / 'health.html')}")


if __name__ == "__main__":
    main()
