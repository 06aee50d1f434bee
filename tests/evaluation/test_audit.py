import shlex
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest

from bt_jax.cli import audit
from bt_jax.data.splits import make_splits
from bt_jax.errors import UserError
from bt_jax.settings import SplitSettings
from tests.helpers import head, label_table, put_images, read


def test_the_audit_finds_planted_faults_and_repairs_the_split(tmp_path, capsys):
    data, out = tmp_path / "data", tmp_path / "it's $out"
    put_images(data, [f"Training/{label}/{n}.png" for label in ("<b>", "glioma") for n in range(8)])
    shutil.copytree(data / "Training/glioma", data / "Testing/glioma")
    shutil.copy(data / "Training/glioma/0.png", data / "Training/<b>/wrong.png")
    cv2.imwrite(data / "Training/glioma/blank.png", np.zeros((64, 64), np.uint8))
    (data / "Training/glioma/broken.jpg").write_text("oops")
    (tmp_path / "other/x").mkdir(parents=True)
    cv2.imwrite(tmp_path / "other/x/copy.jpg", head(1)[::-1])

    audit.main([str(data), f"--out={out}", f"--against={tmp_path / 'other'}"])
    said = capsys.readouterr().out
    assert "8 of 8 test images have a copy" in said and "shape and mode alone score" in said
    assert shlex.split(said.splitlines()[-1])[-1] == f"--config.data.path={out / 'split.csv'}"
    leaks = pd.read_csv(out / "tables/leaks.csv")[1:]  # the first has two copies
    assert leaks.to_numpy().tolist() == [
        [f"Testing/glioma/{n}.png", f"Training/glioma/{n}.png", "copy"] for n in range(1, 8)
    ]
    images = pd.read_csv(out / "images.csv", index_col="path", keep_default_na=False)
    assert images["flags"].value_counts().to_dict() == {
        "": 22,
        "copy under another label": 3,
    }
    assert images.query("copy_in_other == 'x/copy.jpg'").index.tolist() == ["Training/<b>/1.png"]
    given, grouped = pd.read_csv(out / "tables/splits.csv").to_dict("records")
    assert (
        given["Nearest neighbour on pixels, %"] >= 87.5 and grouped["With a copy in training"] == 0
    )
    page = (out / "report.html").read_text()
    assert (
        "broken.jpg" in page and "blank.png" in page and "&lt;b&gt;" in page and "<b>" not in page
    )

    repaired = read(out / "split.csv")
    (split,) = make_splits(repaired, SplitSettings(), True, 5)
    for part, rows in split.parts().items():
        assert rows.tolist() == np.flatnonzero(repaired.rows["split"] == part).tolist()

    with pytest.raises(UserError, match="already holds other files"):
        audit.main([str(data), f"--out={data}"])


def test_a_single_image_can_be_audited(tmp_path, capsys):
    put_images(tmp_path, ["data/a/1.png"])
    audit.main([str(tmp_path / "data"), f"--out={tmp_path / 'out'}"])
    assert "only one class" in capsys.readouterr().out


def test_the_repaired_split_keeps_masks_and_other_columns(phantoms, tmp_path):
    table = label_table(phantoms).assign(mask="m.png", Site=lambda t: t.index % 2)
    table.to_csv(tmp_path / "labels.csv", index=False)
    audit.main([str(tmp_path / "labels.csv"), f"--out={tmp_path / 'out'}"])
    repaired = read(tmp_path / "out/split.csv")
    assert {mask.resolve() for mask in repaired.rows["mask"]} == {tmp_path / "m.png"}
    assert repaired.column("site").tolist() == ["0", "1"] * 64
