"""CMS DE-SynPUF in its raw layout."""

from pyspark.sql import functions as F

from stablerisk.shared.errors import InputError
from stablerisk.shared.sources.layouts import year_in_name
from stablerisk.spark_jobs.sheet import Code, Parsed, Sheet

_RACES = {"1": "white", "2": "black", "3": "other", "5": "hispanic"}


def parse(sheet: Sheet) -> Parsed:
    sheet.identify("desynpuf_id")
    if sheet.layout == "beneficiaries":
        return _beneficiaries(sheet)
    if sheet.layout == "drugs":
        return Parsed(sheet.required_date("srvc_dt"), [Code("drug", "ndc", sheet.code("prod_srvc_id"))])
    codes = [
        *(sheet.diagnosis(column, "icd9cm") for column in sheet.matching(r"(admtng_|line_)?icd9_dgns_cd(_\d+)?")),
        *(Code("procedure", "icd9proc", sheet.code(column)) for column in sheet.matching(r"icd9_prcdr_cd_\d+")),
        *(Code("procedure", "cpt", sheet.code(column)) for column in sheet.matching(r"hcpcs_cd_\d+")),
    ]
    return Parsed(sheet.required_date("nch_bene_dschrg_dt", "clm_thru_dt", "clm_from_dt", "clm_admsn_dt"), codes)


def _beneficiaries(sheet: Sheet) -> Parsed:
    year = year_in_name(sheet.layout, sheet.name)
    if not year:
        raise InputError(f"{sheet.name} needs its year in its name, as CMS gives it: no column holds the year.")
    # The file counts a year's covered months and does not say which they were; they are taken to start in January.
    months = F.least(sheet.number("bene_hi_cvrage_tot_mons", strict=True).cast("int"), F.lit(12))
    sheet.reject(sheet.word("bene_hi_cvrage_tot_mons").isNull(), "BENE_HI_CVRAGE_TOT_MONS is empty")
    start = F.when(months > 0, F.lit(f"{year}-01-01").cast("date"))
    races = F.create_map(*(F.lit(item) for pair in _RACES.items() for item in pair))
    person = {
        "sex": sheet.sex("bene_sex_ident_cd"),
        "birth_date": sheet.date("bene_birth_dt"),
        "death_date": sheet.date("bene_death_dt"),
        "race": races[sheet.word("bene_race_cd")],
    }
    return Parsed(person=person, periods=[(start, F.date_sub(F.add_months(start, months), 1))])
