"""Label tables (CSV, TSV or XLSX) as people save them."""

import contextlib
import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from bt_jax.data.csv_files import FORMULA
from bt_jax.data.layouts import patients
from bt_jax.data.listing import Entry, Listing, candidate_files
from bt_jax.data.names import NO_VALUE, PARTS, bare, folded, patient_key, plain_number
from bt_jax.errors import UserError, first_line, suggest
from bt_jax.settings import DataSettings

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
BIDS_TABLE = "participants.tsv"  # its `participant_id` names each patient's folder
PEOPLE = "patient", "participant", "subject"
HEADINGS = {  # the first that a table has is used
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "diagnosis"),
    "patient": (
        *(who + what for who in PEOPLE for what in ("", "id", "no", "nr", "number")),
        *("pid", "mrn", "patientname", "case", "caseid"),
    ),
    "group": ("group",),
    "fold": ("fold",),
    "split": ("split", "part"),
    "mask": ("mask", "maskpath", "maskfile"),
    "sequence": ("sequence",),
}
TITLE_ROWS = 50  # how far down the header may stand
ONLY_TO_TRAIN = "label", "fold", "split", "mask"

Headings = dict[str, tuple[str, ...]]


def sheets(path: Path) -> Iterator[list[list[str]]]:
    """Each sheet's rows, in which merged cells all have their block's value."""
    import openpyxl

    for sheet in openpyxl.load_workbook(path, data_only=True).worksheets:
        rows = [["" if x is None else str(x) for x in row] for row in sheet.values]
        for block in sheet.merged_cells.ranges:
            for row in rows[block.min_row : block.max_row]:
                row[block.min_col - 1] = rows[block.min_row - 1][block.min_col - 1]
        yield rows


def readings(path: Path) -> Iterator[list[list[str]]]:
    """The file's rows under each way to read it: sheet by sheet, or separator by separator."""
    if path.suffix.lower() == ".xlsx":
        yield from sheets(path)
        return
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=1).best()
    if text is None:
        raise UserError(f"The text encoding of {path} is not known. Save it as CSV UTF-8.")
    for separator in ",;\t|":
        lines = io.StringIO(str(text), newline="")
        yield list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def wanted_headings(path: Path, settings: DataSettings) -> Headings:
    headings = dict(HEADINGS)
    if path.name.lower() == BIDS_TABLE:
        headings["path"] += ("participantid",)
        headings["group"] = ()  # there it is a study's arm
    if settings.label_column:
        headings["label"] = (bare(settings.label_column),)
        headings["group"] = tuple(set(headings["group"]) - set(headings["label"]))
    if settings.patient_column:
        is_none = folded(settings.patient_column) == patients.NO_COLUMN
        headings["patient"] = () if is_none else (bare(settings.patient_column),)
    return headings


def find_columns(path: Path, header: list[str], headings: Headings) -> dict[str, int]:
    words = [bare(cell) for cell in header]
    columns = {}
    for column, known in headings.items():
        for heading in [heading for heading in known if heading in words][:1]:
            if words.count(heading) > 1:
                raise UserError(f"{path} has two columns headed {heading!r}. Rename one.")
            columns[column] = words.index(heading)
    return columns


def find_header(path: Path, headings: Headings, needed: list[str]) -> tuple[int, list[list[str]]]:
    """The header's row number, and the rows from it on."""
    for rows in readings(path):
        for number, header in enumerate(rows[:TITLE_ROWS], 1):
            if all(set(map(bare, header)) & set(headings[column]) for column in needed):
                return number, rows[number - 1 :]
    raise UserError(
        f"{path} has no header row with the columns `{'` and `'.join(needed)}` (`patient`, `fold`, "
        "`split` and `mask` are optional). For labels under another heading, give "
        "--config.data.label_column=NAME (in other commands, --label-column=NAME)."
    )


def records(path: Path, start: int, rows: list[list[str]]) -> dict[int, list[str]]:
    """Each row's cells by its number. `rows` begin with the header."""
    found, header = {}, rows[0]
    for number, row in enumerate(rows[1:], start + 1):
        cells = [cell.strip() for cell in row] + [""] * len(header)
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, row {number}, has more cells than the header. "
                "Put quotes around values that hold the separator."
            )
        if any(cells) and row != header:
            cells = [c[1:] if c[:1] == "'" and FORMULA.match(c) else c for c in cells]
            found[number] = cells[: len(header)]
    return found


def locate(folder: Path, written: str) -> tuple[str, int | None]:
    """The file that a cell names, and the slice if it ends in `#N`."""
    path = written.replace("\\", "/").removeprefix("./")
    for form in (path, *(unicodedata.normalize(f, path) for f in ("NFC", "NFD"))):
        if (folder / form).exists():  # macOS and Windows store accents differently
            return form, None
    slice_of_volume = re.fullmatch(r"(.+)#([0-9]+)", path)
    return (slice_of_volume[1], int(slice_of_volume[2])) if slice_of_volume else (path, None)


def entries_of(table: Path, number: int, cells: dict[str, str]) -> list[Entry]:
    if any(re.search("[\r\n]", cell) for cell in cells.values()):
        raise UserError(f"{table}, row {number}, has a line break or an unclosed quote.")
    for column, cell in cells.items():
        if re.fullmatch(r"#[A-Z/0]+[!?]", cell):  # a spreadsheet's error
            raise UserError(f"{table}, row {number}, has {cell!r} for its {column}.")
    if folded(cells.get("label", "")) in NO_VALUE:
        raise UserError(f"{table}, row {number}, has no label, only {cells['label']!r}.")
    for column in ("path", "label", "fold", "split"):
        if cells.get(column) == "":
            raise UserError(f"{table}, row {number}, has no {column}.")
    if "split" in cells and bare(cells["split"]) not in PARTS:
        raise UserError(
            f"{table}, row {number}: the split {cells['split']!r} is not train, validation or test."
        )
    path, frame = locate(table.parent, cells["path"])
    paths = [path]
    if (table.parent / path).is_dir():  # a DICOM series, say
        inside = candidate_files(table.parent / path)
        paths = [f"{path.rstrip('/')}/{name}" for name in inside] or paths
    fold = folded(cells.get("fold", ""))
    if fold.startswith("#") or fold in ("nan", "n/a", "na"):
        raise UserError(f"{table}, row {number}, has {cells['fold']!r} for its fold.")
    with contextlib.suppress(ValueError):  # 1, 01 and 1,0 are one fold
        fold = f"{float(fold.replace(',', '.')):.15g}"
    split = PARTS.get(bare(cells.get("split", "")), "")
    label, patient, group = (plain_number(cells.get(x, "")) for x in ("label", "patient", "group"))
    has_mask = folded(cells.get("mask", "")) not in ("", *NO_VALUE)
    mask = table.parent / locate(table.parent, cells["mask"])[0] if has_mask else None
    entry = Entry(
        "", table, label, patient, "" if folded(group) in NO_VALUE else group, fold, split
    )
    entry = entry._replace(frame=frame, mask=mask, sequence=cells.get("sequence", ""))
    return [entry._replace(path=path, file=table.parent / path) for path in paths]


def check_patients(
    table: Path, columns: dict[str, list[str]], unused: dict[str, list[str]], settings: DataSettings
) -> None:
    """`columns` are the cells of the columns that we know, and `unused` those of the others."""
    if folded(settings.patient_column) == patients.NO_COLUMN:
        return
    if settings.patient_column and "patient" not in columns:
        offer = suggest(settings.patient_column, unused) if unused else ""
        raise UserError(f"{table} has no column {settings.patient_column!r}. {offer}")
    if any(map(patient_key, columns.get("patient", ()))):
        patients.require_no_merged_cells(table, columns["patient"])
    elif not any(columns.get("group", ())):
        patients.require_no_patient_column(table, unused, settings.subgroups)


def list_table(table: Path, settings: DataSettings, labelled: bool = True) -> Listing:
    """A table that is not `labelled` needs only paths, and its labels are not read."""
    headings = wanted_headings(table, settings)
    try:
        start, rows = find_header(table, headings, ["path", "label"] if labelled else ["path"])
    except UserError:
        raise
    except (OSError, csv.Error, zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"Cannot read {table} as a table: {first_line(error)}") from error
    known, found = find_columns(table, rows[0], headings), records(table, start, rows)
    others = {name.strip(): at for at, name in enumerate(rows[0]) if at not in known.values()}
    known = {name: at for name, at in known.items() if labelled or name not in ONLY_TO_TRAIN}

    seen: dict[tuple[str, int | None], tuple[int, Entry]] = {}
    for number, cells in found.items():
        rest = tuple((name, plain_number(cells[at])) for name, at in others.items() if name)
        for entry in entries_of(table, number, {name: cells[at] for name, at in known.items()}):
            key, entry = (entry.path, entry.frame), entry._replace(columns=rest)
            first, earlier = seen.setdefault(key, (number, entry))
            if earlier._replace(columns=rest) != entry:
                raise UserError(f"{table}: rows {first} and {number} disagree about {entry.path}.")

    def by_column(places: dict[str, int]) -> dict[str, list[str]]:
        return {name: [cells[at] for cells in found.values()] for name, at in places.items()}

    if found:
        check_patients(table, by_column(known), by_column(others), settings)
    return Listing([entry for _, entry in seen.values()])
