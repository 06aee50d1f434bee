"""Finding a table's patient column. To miss it is to leak, so in doubt the user is asked."""

import re
from collections.abc import Collection
from pathlib import Path

from bt_jax.data.names import bare, patient_key
from bt_jax.errors import UserError

NO_COLUMN = "none"
LOOKS_LIKE_AN_ID = re.compile(r"id$|^id|pat|subj|case|person|particip|name|code")
NEVER_AN_ID = re.compile(
    r"(patient)?(age|sex|gender|site|hospital|cent(er|re)|scanner|manufacturer|sequence|modality|"
    r"plane|view|slice|slice(no|number|index)|width|height|grade|comments?|notes?)"
)


def could_name_patients(heading: str, values: list[str]) -> bool:
    """Values that never repeat join no rows, and two are too few for a data set's patients."""
    known = list(filter(None, map(patient_key, values)))
    has_gaps = "" in values[1:] and bool(values[0])  # as merged cells leave
    is_id = bool(LOOKS_LIKE_AN_ID.search(bare(heading)))
    joins_rows = len(set(known)) < len(known) or (is_id and has_gaps)
    least = 2 if is_id else 3
    return joins_rows and len(set(known)) >= least and not NEVER_AN_ID.fullmatch(bare(heading))


def require_no_patient_column(
    table: Path, unused: dict[str, list[str]], others: Collection[str]
) -> None:
    """Raise if an unused column could be it. `others` are known to be something else."""
    for heading, values in unused.items():
        if bare(heading) not in map(bare, others) and could_name_patients(heading, values):
            raise UserError(
                f"{table} has no patient column that we know, and its column {heading!r} could be "
                "one. Slices of one patient must stay on one side of a split. Name the column with "
                "--config.data.patient_column=NAME (in other commands, --patient-column=NAME), or "
                f"give `{NO_COLUMN}` there if it has none."
            )


def require_no_merged_cells(table: Path, patients: list[str]) -> None:
    """Merged cells, saved as text, leave each ID once and the cells below it empty."""
    filled, empty = list(filter(None, patients)), patients.count("")
    if patients[0] and len(set(filled)) == len(filled) and empty >= max(2, len(patients) / 5):
        raise UserError(
            f"{table} names each patient once and leaves {empty:,} cells below empty, as merged "
            "cells do. Write the patient in every row, or `unknown` where there is none."
        )
