"""What a data set's owner should know before anyone trains on it."""

import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bt_jax.data import grouping
from bt_jax.data.csv_files import write_csv
from bt_jax.data.dataset import Dataset, map_images
from bt_jax.data.splits import Split, make_splits, overlap
from bt_jax.errors import UserError
from bt_jax.evaluation.shortcuts import probe_accuracies
from bt_jax.reports.pages import Picture, jpeg_uri, write_page
from bt_jax.reports.tables import write_tables
from bt_jax.settings import SplitSettings

EXAMPLES, PICTURES_IN_A_ROW = 6, 6


class Division(NamedTuple):
    name: str
    train: np.ndarray
    test: np.ndarray


def given_part(rows: pd.DataFrame) -> pd.Series:
    folds = ("fold " + rows["fold"]).where(rows["fold"] != "", "")
    return next((part for part in (rows["split"], folds) if any(part)), rows["published"])


def given_division(rows: pd.DataFrame, seed: int) -> Division:
    """The data's own test part, or its first fold, or else the image-wise split of the papers."""
    part = given_part(rows)
    name, is_test = "Given split", part == "test"
    if not is_test.any() and any(rows["fold"]):
        name, is_test = f"Given {min(filter(None, part))}", part == min(filter(None, part))
    if is_test.all() or not is_test.any():
        name, is_test = "Random split by image", np.random.default_rng(seed).random(len(rows)) < 0.2
    return Division(name, np.flatnonzero(~is_test), np.flatnonzero(is_test))


def flags(rows: pd.DataFrame) -> pd.Series:
    conflicted = rows.groupby("family")["label"].transform("nunique") > 1
    return (rows["flaw"] + np.where(conflicted, "; copy under another label", "")).str.strip("; ")


def count_tables(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    known = rows.assign(
        patient=rows["known_patient"].replace("", None), part=rows["part"].replace("", "all")
    )
    counted = {
        "Images": ("path", "size"),
        "Copy families": ("family", "nunique"),
        "Known patients": ("patient", "nunique"),
        "Groups": ("group", "nunique"),
    }
    counts = known.groupby(["part", "label"]).agg(**counted).reset_index()
    patients = known.groupby("patient").agg(
        Images=("path", "size"),
        Classes=("label", lambda labels: ", ".join(sorted(set(labels)))),
        Parts=("part", lambda parts: ", ".join(sorted(set(parts)))),
    )
    return {
        "counts": counts.rename(columns={"part": "Part", "label": "Class"}),
        "patients": patients.sort_values("Images", ascending=False).reset_index(names="Patient"),
    }


def division_table(dataset: Dataset, divisions: list[Division]) -> pd.DataFrame:
    rows = []
    for name, train, test in divisions:
        counts, probes = overlap(dataset, train, test), probe_accuracies(dataset, train, test)
        rows.append(
            {
                "Split": name,
                "Test images": counts["test_images"],
                "With a copy in training": counts["with_copy"],
                "With a copy or the same patient": counts["with_relative"],
            }
            | {f"{probe}, %": round(100 * accuracy, 1) for probe, accuracy in probes.items()}
        )
    return pd.DataFrame(rows)


def leaking_images(rows: pd.DataFrame, division: Division) -> pd.DataFrame:
    """Each test image that has a relative in training, with a copy if there is one."""
    train, test = rows.iloc[division.train], rows.iloc[division.test]
    copy, member = (
        test[column].map(pd.Series(train.index, train[column]).groupby(level=0).first())
        for column in ("family", "group")
    )
    relation = pd.Series("same patient or group", test.index).mask(copy.notna(), "copy")
    found = test.assign(relative=copy.fillna(member), relation=relation)[member.notna()]
    return found.astype({"relative": int}).sort_values("relation", kind="stable")


def shortcut_finding(splits: pd.DataFrame) -> str:
    probes = splits.iloc[-1]
    return (
        f"{probes['Split']}: the files' size, shape and mode alone score "
        f"{probes['File size, shape and mode, %']}%, and a nearest neighbour on pixels "
        f"{probes['Nearest neighbour on pixels, %']}%. Always naming the commonest class scores "
        f"{probes['Commonest class, %']}%."
    )


def shared_with(dataset: Dataset, other: Dataset) -> pd.DataFrame:
    """For each row, an image of the other set that it copies, and whether its patient is there."""
    originals = grouping.copies_among(dataset.heads, dataset.discs, other.heads, other.discs)
    copies = pd.Series(originals).map(other.rows["path"])
    # Only Figshare's IDs mean the same in two sets.
    ours, theirs = (d.rows["figshare_patient"].map(grouping.person) for d in (dataset, other))
    related = copies.notna() | ((ours != "") & ours.isin(theirs))
    related = related.groupby(dataset.groups).transform("any")
    return pd.DataFrame({"copy_in_other": copies.fillna(""), "relative_in_other": related})


def repaired_table(dataset: Dataset, split: Split, folder: Path) -> pd.DataFrame:
    """A label table for `train.py`. Like any table's, its paths start from its own folder."""
    rows, base = dataset.rows.assign(split=""), folder.resolve()
    for part, numbers in split.parts().items():
        rows.loc[numbers, "split"] = part

    def from_base(file: Path | None) -> str:
        whole = file and os.path.relpath(file.parent.resolve() / file.name, base)
        return Path(whole).as_posix() if whole else ""

    frames = ("#" + rows["frame"].astype(str)).where(rows["wanted"].notna(), "")
    rows["path"], rows["mask"] = rows["file"].map(from_base) + frames, rows["mask"].map(from_base)
    optional = [name for name in ("mask", "sequence") if any(rows[name])]
    table = rows[["path", "label", "patient", "group", "split", *optional]]
    others = pd.DataFrame(map(dict, rows["columns"])).drop(columns=table.columns, errors="ignore")
    return table.join(others)[rows["split"] != ""].drop_duplicates("path")  # a volume comes once


def gallery(rows: pd.DataFrame, caption: str) -> list[Picture]:
    shown = rows[:PICTURES_IN_A_ROW]
    pictures = dict(map_images(jpeg_uri, shown, "Drawing"))
    return [
        Picture(pictures[at], row[caption], row["path"])
        for at, (_, row) in enumerate(shown.iterrows())
    ]


def family_galleries(rows: pd.DataFrame) -> list[list[Picture]]:
    """The largest families. Each label and part comes once before any comes again."""
    sizes = rows["family"].value_counts()
    repeats = rows.groupby(["family", "label", "part"]).cumcount()
    varied = rows.assign(
        repeat=repeats, caption=(rows["label"] + ", " + rows["part"]).str.rstrip(", ")
    )
    varied = varied.sort_values("repeat", kind="stable")
    return [
        gallery(varied[varied["family"] == f], "caption") for f in sizes.index[sizes > 1][:EXAMPLES]
    ]


def leak_galleries(rows: pd.DataFrame, leaks: pd.DataFrame) -> list[list[Picture]]:
    """Test images beside their relatives, from different groups."""
    pairs = leaks.drop_duplicates("group")["relative"][:EXAMPLES].items()
    captions = ["test", "training"]
    return [gallery(rows.loc[list(pair)].assign(caption=captions), "caption") for pair in pairs]


def write_audit(
    folder: Path,
    name: str,
    dataset: Dataset,
    seed: int,
    train: str,
    other: tuple[str, Dataset] | None = None,
) -> list[str]:
    """Write the page, its tables, `images.csv` and `split.csv`, and return the main findings.

    `train` is the training command, as this user calls it.
    """
    rows = dataset.rows.assign(part=given_part(dataset.rows), flags=flags(dataset.rows))
    conflicts = rows[rows["flags"].str.contains("another label")]
    flawed, given = rows[rows["flaw"] != ""], given_division(rows, seed)
    leaks, next_step = leaking_images(rows, given), ""
    findings = [
        f"{len(rows):,} images form {rows['family'].nunique():,} copy families and "
        f"{rows['group'].nunique():,} groups. The largest group has "
        f"{rows['group'].value_counts().max():,} images.",
        f"{given.name}: {len(leaks):,} of {len(given.test):,} test images have "
        "a copy or a slice of the same patient in training."
        + (" A score on it is optimistic." if len(leaks) else ""),
        f"{len(conflicts):,} images have a copy under another label. {len(flawed):,} crop badly or "
        f"look like screenshots, and {len(dataset.unreadable):,} files cannot be used.",
    ]
    divisions = [given] if len(given.train) and len(given.test) else []
    try:
        (split,) = make_splits(dataset, SplitSettings(use_fold_column=False), True, seed)
    except UserError as error:
        findings.append(f"No repaired split was written. {error}")
        (folder / "split.csv").unlink(missing_ok=True)
    else:
        write_csv(folder / "split.csv", repaired_table(dataset, split, folder))
        divisions.append(Division("Grouped split", split.known, split.test))
        data = shlex.quote(f"--config.data.path={folder / 'split.csv'}")
        next_step = f"{train} --config=configs/ds3.py:best,quick {data}"
    splits = division_table(dataset, divisions)
    findings += [shortcut_finding(splits)] if divisions else []

    columns = ["path", "label", "group", "family", "patient", "figshare_patient", "part", "flags"]
    images = rows[[*columns, "kind", "width", "height", "bytes"]]
    if other is not None:
        shared = shared_with(dataset, other[1])
        images = images.join(shared)
        findings.append(
            f"{sum(shared['copy_in_other'] != ''):,} images have a copy in {other[0]}, and "
            f"{shared['relative_in_other'].sum():,} have a copy or the same patient there."
        )
    write_csv(folder / "images.csv", images)
    tables: dict[str, Any] = count_tables(rows) | {
        "splits": splits,
        "leaks": pd.DataFrame(
            {
                "Test image": leaks["path"],
                "Its relative in training": leaks["relative"].map(rows["path"]),
                "Relation": leaks["relation"],
            }
        ),
        "conflicts": conflicts.sort_values("family")[["family", "path", "label"]],
        "flaws": flawed[["path", "flaw"]],
        "unreadable": pd.DataFrame(
            (dataset.unreadable | dataset.passed_over).items(), columns=["File", "Cause"]
        ),
    }
    write_tables(folder / "tables", tables)
    write_page(
        folder / "report.html",
        "audit.html",
        name=name,
        findings=findings,
        notes=dataset.notes,
        next_step=next_step,
        leaks=leak_galleries(rows, leaks),
        tables=tables,
        families=family_galleries(rows),
        conflicts=family_galleries(conflicts),
        flaws={
            flaw: (len(found), gallery(found, "label")) for flaw, found in flawed.groupby("flaw")
        },
    )
    return findings + ([f"To train on the repaired split:\n  {next_step}"] if next_step else [])
