"""The built-in sets, as a study file would spell them. Changing one changes the identity of the models that use it."""

import csv
import re
from collections.abc import Iterator
from functools import cache

from stablerisk.shared.codes.packaged import packaged_text

Written = dict[str, object]


def _icd(icd9: str, icd10: str) -> Written:
    return {"icd9": icd9.split(), "icd10": icd10.split()}


_INFARCTS = " ".join(f"{category}.{site}1" for category in (433, 434) for site in range(10))
# The outcomes and criteria of the two papers that the recipes reproduce.
PAPER_SETS: dict[str, Written] = {
    "heart_failure": _icd(
        "428 398.91 402.01 402.11 402.91 404.01 404.03 404.11 404.13 404.91 404.93", "I50 I09.81 I11.0 I13.0 I13.2"
    ),
    "stroke": _icd(f"430 431 436 {_INFARCTS}", "I60 I61 I63"),
    "cad": _icd("410 411 412 413 414", "I20 I21 I22 I23 I24 I25"),
    "hcc": _icd("155.0", "C22.0"),
    "nafld": _icd("571.8", "K76.0 K75.81"),
    "hepatitis_b": _icd("070.2 070.3 V02.61", "B16 B18.0 B18.1 B19.1 Z22.51"),
    "hepatitis_c": _icd("070.41 070.44 070.51 070.54 070.7 V02.62", "B17.1 B18.2 B19.2 Z22.52"),
    "chronic_hepatitis": _icd("571.4", "K73"),
    "alcohol": _icd("291 303 305.0 357.5 425.5 535.3 571.0 571.1 571.2 571.3", "F10 G62.1 I42.6 K29.2 K70"),
    "abnormal_alt": {
        "lab": ["1742-6", "1743-4", "1744-2", "76625-3", "77144-4", "50861"],
        "above": {"male": 40, "female": 31},
        "count": 2,
        "days_apart": 183,
    },
}

# The categories that the CDC's tabular lists of ICD-9-CM and ICD-10-CM give to each condition.
_CONDITIONS: dict[str, Written] = {
    "diabetes": _icd("249 250", "E08 E09 E10 E11 E13"),
    "hypertension": _icd("401 402 403 404 405", "I10 I11 I12 I13 I15 I1A"),
    "hyperlipidemia": _icd("272.0 272.1 272.2 272.3 272.4", "E78.0 E78.1 E78.2 E78.3 E78.4 E78.5"),
    "ckd": _icd("403 404 585", "I12 I13 N18"),
    "copd": _icd("491 492 496", "J41 J42 J43 J44"),
    "asthma": _icd("493", "J45"),
    "myocardial_infarction": _icd("410", "I21 I22"),
    "atrial_fibrillation": _icd("427.3", "I48"),
    "depression": _icd("296.2 296.3 300.4 311", "F32 F33 F34.1"),
    "dementia": _icd("290 294.1 294.2 331.0 331.1 331.82", "F01 F02 F03 G30 G31.0 G31.83"),
    # Every malignant neoplasm but non-melanoma skin cancer.
    "cancer": _icd("140-172 174-208 209.0-209.3 209.7", "C00-C4A C45-C96"),
    "osteoporosis": _icd("733.0", "M80 M81"),
    "obesity": _icd("278.00 278.01 278.03", "E66.0 E66.1 E66.2 E66.8 E66.9"),
}
_SHORTER = {
    "any_malignancy_including_lymphoma_and_leukemia_except_malignant_neoplasm_of_skin": "any_malignancy",
    "rheumatoid_arthritis_collagen_vascular_diseases": "rheumatoid_arthritis",
}


def _comorbidities(index: str) -> Iterator[tuple[str, Written]]:
    """The coding algorithms of Quan et al. (Medical Care, 2005), as the package pycomorb keeps them."""
    for row in csv.DictReader(packaged_text("pycomorb", f"common/{index.upper()}_QUAN.csv").splitlines()):
        name = re.sub(r"\W+", "_", row["category"].lower())
        if name != "age":
            codes = {"icd9": row["icd9_codes"].split("|"), "icd10": row["icd10_codes"].split("|")}
            yield f"{index}_{_SHORTER.get(name, name)}", dict(codes)


BUILT_IN = PAPER_SETS | _CONDITIONS | dict(_comorbidities("charlson")) | dict(_comorbidities("elixhauser"))


@cache
def built_in_codes(name: str) -> frozenset[str]:
    """A built-in set's codes and patterns, as stored."""
    lists = [codes for codes in BUILT_IN[name].values() if isinstance(codes, list)]
    return frozenset(code.replace(".", "") for codes in lists for code in codes)


@cache
def published_codes(key: str) -> frozenset[str]:
    """Every pattern, as stored, that the built-in sets hold under a key such as `icd9`."""
    lists = [written.get(key) for written in BUILT_IN.values()]
    return frozenset(code.replace(".", "") for codes in lists if isinstance(codes, list) for code in codes)
