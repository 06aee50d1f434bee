"""A finished run, read from its folder alone."""

import dataclasses
import os
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from bt_jax.data.csv_files import as_text
from bt_jax.errors import UserError, suggest
from bt_jax.evaluation.schema import Metrics
from bt_jax.runs import run_folder
from bt_jax.settings import Settings

MEMBERS_FILE = "members.npz"
PARTS = "validation", "test"


@dataclasses.dataclass(frozen=True)
class Run:
    """Its methods take a part, "validation" or "test", and their results match row for row.

    No network trained on a row that it answers. With inner folds, "validation" is every row but
    the test rows. In cross-validation, each part holds the rows of one fold after another.
    """

    folder: Path
    settings: Settings = dataclasses.field(repr=False)
    config: dict[str, Any] = dataclasses.field(repr=False)  # config.json
    metrics: dict[str, Any] = dataclasses.field(repr=False)  # metrics.json

    @classmethod
    def load(cls, folder: str | os.PathLike) -> Self:
        path = Path(folder).expanduser()
        settings, config = run_folder.read_config(path)
        if not run_folder.is_finished(path):
            raise UserError(f"The run in {path} has not finished. Its command resumes it.")
        return cls(path, settings, config, vars(Metrics.load(path)))

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.metrics["classes"])

    @property
    def members(self) -> tuple[str, ...]:
        """Their names. A search that is cross-validated gives those that every fold kept."""
        names = [[member["name"] for member in fold["members"]] for fold in self.metrics["folds"]]
        return tuple(name for name in names[0] if all(name in others for others in names))

    def probabilities(self, part: str) -> np.ndarray:
        """(members, rows, classes), before calibration."""
        return self.array(part, "probabilities")

    def features(self, member: str | int, part: str) -> np.ndarray:
        """(rows, channels): the average of a member's last feature map, by its name or number."""
        numbers = {key: n for n, name in enumerate(self.members) for key in (name, n)}
        if member not in numbers:
            raise UserError(f"There is no member {member!r}. {suggest(str(member), self.members)}")
        return self.array(part, f"features_{numbers[member]}")

    def labels(self, part: str) -> np.ndarray:
        """(rows,) indices into `classes`."""
        return self.array(part, "labels")

    def groups(self, part: str) -> np.ndarray:
        """(rows,) numbers, which the copies of an image and the slices of a patient share."""
        return self.array(part, "groups")

    def patients(self, part: str) -> np.ndarray:
        """(rows,) IDs, and "" where none is known."""
        return self.array(part, "patients")

    def rows(self, part: str) -> np.ndarray:
        """(rows,) positions in the data set."""
        return self.array(part, "rows")

    def folds(self, part: str) -> np.ndarray:
        """(rows,) names of folds, or "" without cross-validation."""
        return self.array(part, "folds")

    def array(self, part: str, name: str) -> np.ndarray:
        if part not in PARTS:
            raise UserError(f"A run keeps no part {part!r}. {suggest(part, PARTS)}")
        if self.config["format_version"] < 3:
            return self.from_split_table(part, name)
        try:
            with np.load(self.folder / MEMBERS_FILE) as arrays:
                return arrays[f"{part}_{name}"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{self.folder / MEMBERS_FILE} is missing or damaged.") from error

    def from_split_table(self, part: str, name: str) -> np.ndarray:
        """Formats 1 and 2 have only `split.csv`."""
        if name not in ("labels", "groups"):
            raise UserError(
                f"{self.folder} was written by bt_jax {self.config['versions']['bt_jax']}, which "
                "kept only these rows' labels and groups. Train again, in a new folder."
            )
        table = pd.read_csv(self.folder / "split.csv", dtype=str, keep_default_na=False)
        is_out_of_fold = part == "validation" and "inner_fold" in table
        table = table[table["inner_fold"] != "" if is_out_of_fold else table["part"] == part]
        if name == "groups":
            return table["group"].to_numpy(int)
        return pd.Index(list(map(as_text, self.classes))).get_indexer(table["label"])
