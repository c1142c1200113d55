"""Where RETAIN's explanation ranks the factors planted in the simulated liver population, in each sex."""

import argparse
from pathlib import Path

import pandas as pd

import stablerisk
from stablerisk import recipes
from stablerisk.recipes.hcc_patients import case_control
from stablerisk.shared.codes.icd import to_icd10
from stablerisk.simulation.populations import POPULATIONS

# A four-year window leaves out most of the signs that come before a diagnosis.
DESIGN = case_control(mask_days=1460)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"))
    work = parser.parse_args().work.resolve()
    stablerisk.simulate(work / "liver", patients=220_838, population="liver", world=1, format="parquet")
    changes = {"source.ignore": ["drug*", "lab*"], "cohort": {"outcome": "hcc", "design": DESIGN}, "features": {}}
    found = stablerisk.explain(recipes.base_study("hcc-in-nafld", work / "liver", False, changes), work / "workspace")
    factors = pd.DataFrame(found["factors"])
    factors["rank"] = factors.groupby("group").cumcount() + 1
    (hcc,) = POPULATIONS["liver"].outcomes
    planted = {
        to_icd10(code, 3)[0]: f"{effect:+} in {who}"
        for who, effects in (("all", hcc.log_hazard_ratios), ("men", hcc.male_only), ("women", hcc.female_only))
        for code, effect in effects.items()
    }
    table = factors.assign(planted=factors.feature.map(planted)).dropna(subset="planted")
    print(
        table.pivot(index=["feature", "planted"], columns="group", values=["rank", "importance"]).round(3).to_string()
    )
    print(factors.groupby("group").size().to_dict(), "codes")
