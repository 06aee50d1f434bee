"""Choosing one sequence, such as T1 with contrast, where patients have several."""

import pandas as pd

from bt_jax.data.bags import first_given
from bt_jax.data.layouts.companions import named_sequence
from bt_jax.data.names import bare, patient_key
from bt_jax.errors import UserError, suggest

EVERY_SEQUENCE = "all"


def choose_sequences(rows: pd.DataFrame, wanted: tuple[str, ...]) -> pd.Series:
    """Which rows to keep: those of a `wanted` sequence, and those that name none.

    Without a choice, no patient may have two sequences.
    """
    if rows.empty:
        return pd.Series(True, rows.index)
    named, stems = zip(*map(named_sequence, rows["path"]), strict=True)
    # A table's word outranks the file's name, which outranks its header.
    names = first_given(rows["sequence"], pd.Series(named, rows.index), rows["own_sequence"])
    keys = names.map({name: bare(name) for name in set(names)})
    if EVERY_SEQUENCE in wanted or not (wanted or keys.nunique() > 1):
        return pd.Series(True, rows.index)
    if wanted:
        is_kept = keys.isin(list(map(bare, wanted)))
        if not is_kept.any() and (known := set(names) - {""}):
            raise UserError(f"No image has the sequence {wanted[0]!r}. {suggest(wanted[0], known)}")
        return is_kept | (keys == "")
    patients, stem = rows["patient"].map(patient_key), pd.Series(stems, rows.index)
    owners = first_given(patients, rows["folder"], rows["study"], stem)
    if keys[keys != ""].groupby(owners).nunique().max() > 1:
        counts = ", ".join(
            f"{name} ({n:,})" for name, n in names[keys != ""].value_counts().items()
        )
        raise UserError(
            f"Some patients have several sequences. With their slices, they are: {counts}. Choose "
            "one with --config.data.sequence=NAME (in other commands, --sequence=NAME). If "
            "scanners name it differently, give each name, with commas between. To mix them, give "
            f"`{EVERY_SEQUENCE}`."
        )
    return pd.Series(True, rows.index)
