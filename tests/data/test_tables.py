import io

import openpyxl
import pandas as pd
import pytest

from bt_jax.data.csv_files import write_csv
from bt_jax.data.layouts import tables
from bt_jax.errors import UserError
from bt_jax.settings import DataSettings
from tests.helpers import put_images

CLEAN = "path,label,patient,fold\n"
CLEAN += "scans/a 1.png,glioma,007,1\nscans/é.png,Ödem,7,2\nscans/c.png,None,,2\n"
EXPECTED = [
    ("scans/a 1.png", "glioma", "007", "1"),
    ("scans/é.png", "Ödem", "7", "2"),
    ("scans/c.png", "None", "", "2"),
]
FORMS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "windows": CLEAN.replace(",", ";").replace("/", "\\").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "sep line": ("sep=|\n" + CLEAN.replace(",", "|")).encode(),
    "title and gaps": ("Scans, 2024\n\n" + CLEAN.replace("\n", "\n,,,\n\n")).encode(),
    "header case": CLEAN.replace("path,label,patient", "File Name,LABEL,Patient_ID").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "float folds": CLEAN.replace(",2\n", ",2.0\n").encode(),
    "float patients": CLEAN.replace(",7,", ",7.0,").encode(),
    "exponents": CLEAN.replace(",7,", ",7.0e+00,").encode(),
    "participants": CLEAN.replace("patient", "participant_id").encode(),
    "patient numbers": CLEAN.replace("patient", "Patient No.").encode(),
    "patient names": CLEAN.replace("patient", "PatientName").encode(),
    "repeated": (CLEAN + CLEAN).encode(),
    "decomposed accents": CLEAN.replace("é", "e\u0301").encode(),
}


def list_table(path, **settings):
    return tables.list_table(path, DataSettings(**settings))


def listed(path):
    put_images(path.parent, [row[0] for row in EXPECTED])
    return [(e.path, e.label, e.patient, e.fold) for e in list_table(path).entries]


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(FORMS[form])
    assert listed(tmp_path / "t.csv") == EXPECTED


def test_a_workbook_with_a_cover_sheet(tmp_path):
    table = pd.read_csv(io.StringIO(CLEAN), dtype={"patient": str}, keep_default_na=False)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"about": ["scans"]}).to_excel(book, sheet_name="cover")
        table.to_excel(book, sheet_name="labels", startrow=2, startcol=1, index=False)
    assert listed(tmp_path / "t.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        ("name,kind\na.png,x\n", "`path` and `label`"),
        ("path,label,Label\na.png,x,y\n", "two columns headed 'label'"),
        ("path,label,fold\na.png,x,#REF!\n", "'#REF!' for its fold"),
        ("path,label\na.png,\n", "row 2, has no label"),
        ("path,label,patient\na.png,x,#DIV/0!\n", "'#DIV/0!' for its patient"),
        ("path,label\na.png,N/A\n", "row 2, has no label"),
        ("path,label\na,b.png,x\n", "row 2, has more cells"),
        ("path,label,split\na.png,x,holdout\n", "'holdout' is not train"),
        ("path,label\na.png,x\nb.png,x\na.png,y\n", "rows 2 and 4 disagree"),
        ('path,label\na.png,"x\nb.png,y\n', "line break"),
    ],
)
def test_a_faulty_table_names_the_cause(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        list_table(tmp_path / "t.csv")


def test_written_text_is_never_a_formula_and_reads_back(tmp_path):
    labels = ["=1+1", "@x", "-1", "'=y", "+ve"]
    write_csv(tmp_path / "t.csv", pd.DataFrame({"path": list("abcde"), "label": labels}))
    assert pd.read_csv(tmp_path / "t.csv")["label"].tolist() == [
        "'=1+1",
        "'@x",
        "-1",
        "''=y",
        "'+ve",
    ]
    assert [entry.label for entry in list_table(tmp_path / "t.csv").entries] == labels


def patients(tmp_path, heading, cells, **settings):
    rows = "".join(f"{n}.png,{n % 2}{'.0' * (n > 2)},{cell}\n" for n, cell in enumerate(cells))
    (tmp_path / "t.csv").write_text(f"path,label,{heading}\n{rows}")
    entries = list_table(tmp_path / "t.csv", **settings).entries
    assert {entry.label for entry in entries} == {"0", "1"}
    return "".join(entry.patient for entry in entries)


def test_a_column_that_could_name_patients_must_be_named_or_ruled_out(tmp_path):
    with pytest.raises(UserError, match=r"'Proband' could be one.*data\.patient_column"):
        patients(tmp_path, "Proband", "aabbcc")
    assert patients(tmp_path, "Proband", "aabbcc", patient_column="proband") == "aabbcc"
    assert not patients(tmp_path, "Proband", "aabbcc", patient_column="none")
    assert not patients(tmp_path, "Klinik", "aabbcc", subgroups=("Klinik",))
    for heading, cells in (("site", "aabbcc"), ("Geschlecht", "mfmffm"), ("serial", "abcdef")):
        assert not patients(tmp_path, heading, cells)
    with pytest.raises(UserError, match="no column 'Probant'"):
        patients(tmp_path, "Proband", "aabbcc", patient_column="Probant")


def test_merged_cells_are_filled_in_a_workbook_and_questioned_in_text(tmp_path):
    with pytest.raises(UserError, match="merged cells"):
        patients(tmp_path, "patient", ["a", "", "", "b", "", ""])
    book = openpyxl.Workbook()
    for row in [("path", "label", "patient"), ("1.png", 1, 17), ("2.png",), ("3.png", 0.0, 18)]:
        book.active.append(row)
    for cells in ("B2:B3", "C2:C3"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    found = [(e.label, e.patient) for e in list_table(tmp_path / "t.xlsx").entries]
    assert found == [("1", "17"), ("1", "17"), ("0", "18")]
