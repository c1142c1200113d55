"""The names that OMOP and MEDS give to code systems and to enrolment."""

ENROLMENT_START = "ENROLMENT//START"
ENROLMENT_END = "ENROLMENT//END"
# OHDSI's name -> (system, the kind of event that its codes usually are).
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
_BY_LOWER_CASE = {name.lower(): facts for name, facts in VOCABULARIES.items()}


def system_of(vocabulary: str) -> str:
    return _BY_LOWER_CASE.get(vocabulary.lower(), (vocabulary.lower(),))[0]


def kind_of(vocabulary: str) -> str | None:
    facts = _BY_LOWER_CASE.get(vocabulary.lower())
    return facts and facts[1]
