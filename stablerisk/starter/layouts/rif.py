"""CMS research identifiable files (RIF), with a claim's lines either in its own file or in another."""

from stablerisk.starter.draft import Draft, Entry, as_one, entry
from stablerisk.starter.samples import Table

_BIRTH = "bene_birth_dt"
_YEAR = "bene_enrollmt_ref_yr|rfrnc_yr"
_COVERED = r"(bene_)?mdcr_entlmt_buyin_(ind_\d+|\d+_ind)"
_MANAGED_CARE = r"(bene_)?hmo_(ind_\d+|\d+_ind)"
# Values of NCH_CLM_TYPE_CD. Nursing facility, home health, hospice and equipment claims have no setting.
_INPATIENT = ("60", "61", "62", "63", "64")
_OUTPATIENT = ("40", "71", "72")


def draft(tables: list[Table]) -> Draft | None:
    tables = [table for table in tables if table.has("bene_id")]
    claims = [table for table in tables if table.has("clm_id", "clm_thru_dt")]
    events = [each for table in claims for each in _claims(table)]
    if not events:
        return None
    # The history file repeats people as they once were.
    people = [table for table in tables if table.has(_BIRTH) and table not in claims and not table.is_named("history")]
    covered = [table for table in people if table.has(_YEAR) and len(table.all(_COVERED)) == 12]
    return Draft(
        "CMS research files (RIF)",
        subjects=as_one([_subjects(table) for table in people], tables),
        follow_up=as_one([_follow_up(table) for table in covered], tables),
        events=events + [_part_d(table) for table in tables if table.has("srvc_dt", "prod_srvc_id")],
    )


def _subjects(table: Table) -> Entry:
    columns = entry(
        table,
        "bene_id",
        sex=table.first("(bene_)?sex_ident_cd"),
        birth_date=_BIRTH,
        death=table.first("(bene_)?death_dt"),
        race=table.first("bene_race_cd"),
    )
    return columns | {"male": ["1"], "female": ["2"]}


def _follow_up(table: Table) -> Entry:
    months = table.all(_COVERED)
    return entry(table, "bene_id", year=table.first(_YEAR), months=months, managed_care=table.all(_MANAGED_CARE))


def _setting(table: Table) -> Entry:
    if table.has("nch_clm_type_cd") and len(types := table.cells("nch_clm_type_cd")):
        is_inpatient = types.isin(_INPATIENT).all()
        is_outpatient = types.isin(_OUTPATIENT).all()
    else:
        is_inpatient = table.is_named("inpatient|inp|ip")
        is_outpatient = table.is_named("outpatient|outp|op|b?carrier")
    if is_inpatient:
        return {"default_setting": "inpatient", "admitted": table.each("clm_admsn_dt", "clm_from_dt")}
    if not is_outpatient:
        return {}
    return {
        "revenue_code": table.first("rev_cntr"),
        "place_of_service": table.first("line_place_of_srvc_cd"),
        "default_setting": "outpatient",
    }


def _diagnosis_columns(table: Table) -> list[str]:
    """The principal diagnosis is as a rule repeated in the first numbered column."""
    numbered = table.each(r"icd_dgns_cd\d+", r"icd_dgns_e_cd\d+")
    principal = table.all("prncpal_dgns_cd")
    if principal and numbered and table.cells(principal[0]).equals(table.cells(numbered[0])):
        return numbered
    return principal + numbered


def _icd(table: Table, codes: list[str]) -> Entry:
    """Files of recent years have no version columns; there the code and its date tell."""
    versions = [code.replace("_cd", "_vrsn_cd") for code in codes]
    return {"system": "icd", "code": codes, "system_column": versions if table.has(*versions) else []}


def _claims(table: Table) -> list[Entry]:
    denials = {"clm_mdcr_non_pmt_rsn_cd": "*", "carr_clm_pmt_dnl_cd": ["0", "D"]}
    setting = _setting(table)
    # Other claims' discharge dates may lie long after the days that they bill.
    discharge = table.all("nch_bene_dschrg_dt") if "admitted" in setting else []
    claim = setting | {
        "date": [*discharge, "clm_thru_dt"],
        "known_on": table.first("nch_wkly_proc_dt"),
        "denied_if": {column: cells for column, cells in denials.items() if table.has(column)},
    }
    paid = {"amount": "clm_pmt_amt", "claim": "clm_id"} if table.has("clm_pmt_amt") else {}
    entries = (
        entry(table, "bene_id", kind="diagnosis", **_icd(table, _diagnosis_columns(table)), **claim, **paid),
        entry(table, "bene_id", kind="procedure", **_icd(table, table.all(r"icd_prcdr_cd\d+")), **claim),
        entry(table, "bene_id", kind="procedure", system="cpt", code=table.first("hcpcs_cd"), **claim),
    )
    return [each for each in entries if "code" in each]


def _part_d(table: Table) -> Entry:
    return entry(
        table,
        "bene_id",
        kind="drug",
        system="ndc",
        code="prod_srvc_id",
        date="srvc_dt",
        known_on=table.first("pd_dt"),
        amount=table.first("cvrd_d_plan_pd_amt"),
    )
