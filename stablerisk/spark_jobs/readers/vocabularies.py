"""The OHDSI vocabulary names, which OMOP and MEDS both use."""

from pyspark.sql import Column
from pyspark.sql import functions as F

# Name -> (system, the kind of event that its codes usually are).
VOCABULARIES = {
    "ICD9CM": ("icd9cm", "diagnosis"),
    "ICD9": ("icd9cm", "diagnosis"),
    "ICD10CM": ("icd10cm", "diagnosis"),
    "ICD10": ("icd10cm", "diagnosis"),
    "SNOMED": ("snomed", "diagnosis"),
    "ICD9Proc": ("icd9proc", "procedure"),
    "ICD10PCS": ("icd10pcs", "procedure"),
    "CPT4": ("cpt", "procedure"),
    "HCPCS": ("cpt", "procedure"),
    "NDC": ("ndc", "drug"),
    "RxNorm": ("rxnorm", "drug"),
    "LOINC": ("loinc", "lab"),
}


def _of(vocabulary: Column, part: int) -> Column:
    pairs = [F.lit(item) for name, facts in VOCABULARIES.items() for item in (name.lower(), facts[part])]
    return F.create_map(*pairs)[F.lower(vocabulary)]


def system_of(vocabulary: Column) -> Column:
    return F.coalesce(_of(vocabulary, 0), F.lower(vocabulary))


def kind_of(vocabulary: Column) -> Column:
    return _of(vocabulary, 1)
