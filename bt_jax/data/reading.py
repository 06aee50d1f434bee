"""From a listing to a row for each usable slice, and an account of the files that gave none."""

import posixpath
from collections import Counter
from typing import NamedTuple

import pandas as pd

from bt_jax.data import crop
from bt_jax.data.bags import first_given
from bt_jax.data.listing import Listing
from bt_jax.data.sequences import choose_sequences
from bt_jax.data.survey import Survey, survey


class Reading(NamedTuple):
    rows: pd.DataFrame  # a row for each slice that is used
    found: Survey
    unreadable: dict[str, str]  # path → cause
    passed_over: dict[str, str]


def read_rows(listing: Listing, sequence: tuple[str, ...], every: bool, labelled: bool) -> Reading:
    listed = pd.DataFrame(listing.entries).rename(columns={"frame": "wanted"})
    listed["source"], files = pd.factorize(listed["file"])
    found, passed_over = survey(list(files), every), dict(listing.passed_over)
    rows = pd.DataFrame({"path": []})
    if len(found.slices):
        rows = listed.reset_index(names="entry").merge(found.slices.reset_index(names="slice"))
        rows = rows[rows["wanted"].isna() | (rows["wanted"] == rows["frame"])]
        for column in ("label", "patient"):  # a table's word outranks the file's
            rows[column] = first_given(rows[column], rows[f"own_{column}"])
        rows = rows[(rows["label"] != "") | (not labelled)].drop_duplicates("slice")
    unreadable: dict[str, str] = {}
    for entry in listed.drop(index=rows.get("entry", [])).itertuples():
        cause = "in no class folder"
        if pd.notna(entry.wanted):
            cause = f"slice {entry.wanted:.0f} is not among those used"
        cause, is_no_scan = found.problems.get(entry.source, (cause, False))
        (passed_over if is_no_scan else unreadable)[entry.path] = cause
    if len(rows):
        rows["folder"] = rows["path"].map(posixpath.dirname).where(rows["group"] != "", "")
        is_blank = (rows["flaw"] == crop.BLANK) & (not listing.keeps_blanks)
        is_other = ~choose_sequences(rows[~is_blank], sequence).reindex(rows.index, fill_value=True)
        passed_over |= dict.fromkeys(rows["path"][is_other], "of another sequence")
        passed_over |= dict.fromkeys(rows["path"][is_blank], "blank")
        rows = rows[~(is_blank | is_other)].reset_index(drop=True)
    return Reading(rows, found, unreadable, passed_over)


def passed_over_note(passed_over: dict[str, str]) -> str:
    counts = ", ".join(f"{why} ({n:,})" for why, n in Counter(passed_over.values()).most_common())
    return f"{len(passed_over):,} files were passed over: {counts}."


def doubt_notes(rows: pd.DataFrame) -> list[str]:
    doubts = first_given(rows["warning"], rows["flaw"].where(rows["flaw"] == crop.SCREENSHOT, ""))
    return [
        f"Check {len(paths):,} images, such as {paths.iloc[0]}: {doubt}."
        for doubt, paths in rows["path"].groupby(doubts)
        if doubt
    ]


def list_problems(unreadable: dict[str, str]) -> str:
    return "".join(f"\n  {path}: {cause}" for path, cause in unreadable.items())
