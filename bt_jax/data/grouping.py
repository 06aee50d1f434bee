"""Groups: images that must stay on one side of every split."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bt_jax.data import fingerprints
from bt_jax.data.fingerprints import Pairs, best_match, disc_matches, head_matches

FIGSHARE_TABLE = Path(__file__).with_name("figshare_fingerprints.npz")
FIGSHARE_CREDIT = (
    "Computed from Jun Cheng, brain tumor dataset, doi 10.6084/m9.figshare.1512427, CC BY 4.0."
)
# Crystal Clean names its copies of `G_1.jpg` `G_1_BR_.jpg`, `G_1_RO_.jpg` and so on.
COPY_SUFFIX = re.compile(r"_(BR|DA|HF|RO|SP|VF)_(?=\.\w+$)")


class FigshareTable(NamedTuple):
    heads: np.ndarray
    frames: np.ndarray
    patients: np.ndarray
    folds: np.ndarray
    head_masks: np.ndarray  # (slices, side, side): the tumour within the head's crop
    frame_masks: np.ndarray  # the same within the whole frame


@functools.cache
def load_figshare_table() -> FigshareTable:
    with np.load(FIGSHARE_TABLE) as table:
        return FigshareTable(*(table[name] for name in FigshareTable._fields))


def save_figshare_table(path: Path, table: FigshareTable) -> None:
    with path.open("wb") as file:  # given a name, NumPy would add `.npz` to it
        np.savez_compressed(file, credit=FIGSHARE_CREDIT, **table._asdict())


def merge(groups: np.ndarray, links: Iterable[Pairs]) -> np.ndarray:
    """Join the groups of linked rows. Groups are numbered in order of first appearance."""
    for first, second in links:
        if (groups[first] != groups[second]).any():
            edges = np.ones(len(first), bool), (groups[first], groups[second])
            graph = coo_array(edges, shape=(len(groups),) * 2)
            groups = connected_components(graph, directed=False)[1][groups]
    return pd.factorize(groups)[0]


def sharing(keys: Iterable[str]) -> Pairs:
    """Links between rows with the same key. An empty key links nothing."""
    first_with: dict[str, int] = {}
    firsts = [first_with.setdefault(key, row) if key else row for row, key in enumerate(keys)]
    return np.arange(len(firsts)), np.array(firsts)


def copy_families(heads: np.ndarray, discs: np.ndarray) -> np.ndarray:
    """A number for each image, which it shares with its near-copies."""
    # Exact copies would crowd the others out of the lists of nearest neighbours.
    keys = [head.tobytes() + disc.tobytes() for head, disc in zip(heads, discs, strict=True)]
    distinct_of_row = pd.factorize(np.array(keys, object))[0]
    distinct = np.unique(distinct_of_row, return_index=True)[1]
    families = merge(np.arange(len(distinct)), head_matches(heads[distinct]))
    return merge(families, disc_matches(discs[distinct]))[distinct_of_row]


def copies_among(
    heads: np.ndarray, discs: np.ndarray, other_heads: np.ndarray, other_discs: np.ndarray
) -> np.ndarray:
    """For each image, the number of one of the others that it copies, or -1."""
    families = copy_families(np.vstack([heads, other_heads]), np.vstack([discs, other_discs]))
    other_of_family = np.full(len(families), -1)
    other_of_family[families[len(heads) :]] = np.arange(len(other_heads))
    return other_of_family[families[: len(heads)]]


def figshare_matches(heads: np.ndarray, icons: np.ndarray) -> np.ndarray:
    """For each image the row of the Figshare table that it copies, or -1."""
    table, frames = load_figshare_table(), fingerprints.frame_fingerprints(icons)
    by_head = best_match(heads, table.heads, fingerprints.HEAD_THRESHOLD)
    by_frame = best_match(frames, table.frames, fingerprints.FRAME_THRESHOLD)
    return np.where(by_frame >= 0, by_frame, by_head)


def named_copies(paths: Iterable[str]) -> Pairs:
    return sharing(COPY_SUFFIX.sub("", path) for path in paths)


def person(figshare_id: str) -> str:
    """MR040240 and MR040240B are taken for one person."""
    return re.sub(r"(?<=\d)[A-Z]$", "", figshare_id)
