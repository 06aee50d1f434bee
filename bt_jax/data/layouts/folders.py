"""Data sets whose folder names give the classes."""

import itertools
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from bt_jax.data.layouts.companions import MASK_FOLDERS
from bt_jax.data.listing import Entry, Listing, candidate_files
from bt_jax.data.names import PARTS, bare, folded, known_class, plain_number
from bt_jax.errors import UserError, first_line

Folders = tuple[str, ...]

NO_MEANING = {*PARTS, *MASK_FOLDERS, "images"}  # these name neither a class nor a patient
MOST_CLASSES_IN_DOUBT = 8


def class_depth(folders: Folders, categories: set[Folders]) -> int:
    """The class is the first folder that does not itself hold a known class's folder."""
    depths = range(len(folders))
    return max((depth for depth in depths if folders[:depth] in categories), default=0)


def has_patients_first(nestings: set[Folders]) -> bool:
    """For classes that we do not know: whether these are `patient/class`, not `class/patient`."""
    pairs = {(folded(folders[0]), folded(folders[1])) for folders in nestings if len(folders) > 1}
    if not pairs or any(len(folders) < 2 for folders in nestings):
        return False
    outer, inner = (set(names) for names in zip(*pairs, strict=True))
    are_numbered = [all(re.search("[0-9]", name) for name in names) for names in (outer, inner)]
    if not 1 < len(inner) <= len(outer) - (are_numbered != [True, False]):
        return False
    if are_numbered[1] and not are_numbered[0] and len(pairs) > len(outer):
        return False  # a/1, a/2, b/1, b/2, c/1: each class numbers its own patients
    if len(pairs) < len(outer) * len(inner) or len(outer) > MOST_CLASSES_IN_DOUBT:
        return True
    raise UserError(
        f"The classes could be the folders {', '.join(sorted(outer))}, or the folders "
        f"{', '.join(sorted(inner))} that each of them holds. Give a label table."
    )


def list_folder(root: Path) -> Listing:
    paths = candidate_files(root)
    if 2 * sum(path.lower().endswith(".mat") for path in paths) > len(paths):
        return list_figshare(root, paths)
    nested = [tuple(path.split("/")[:-1]) for path in paths]
    named = {f: tuple(name for name in f if bare(name) not in NO_MEANING) for f in set(nested)}
    # Archives wrap everything in folders of their own. The last shared one may be a lone class.
    levels = zip(*(f[:-1] for f in named.values() if f), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    named = {original: folders[shared:] for original, folders in named.items()}
    categories = {
        f[:depth] for f in named.values() for depth in range(len(f)) if known_class(f[depth])
    }
    if not categories and has_patients_first(set(named.values()) - {()}):
        categories = {folders[:1] for folders in named.values()}

    places = {}  # folders → the class, and the one above or below it that may be a patient's
    above_class, below_class = defaultdict(set), defaultdict(set)
    for original, folders in named.items():
        depth = class_depth(folders, categories)
        label, below, *_ = (*folders[depth:], "", "")
        key, above = known_class(label) or folded(label), "/".join(folders[:depth])
        places[original] = label, key, above, below
        above_class[key].add(above)
        below_class[key].add(below)
    classes_within_patients = any(len(parents) > 1 for parents in above_class.values())

    entries = []
    for path, folders in zip(paths, nested, strict=True):
        label, key, above, below = places[folders]
        group = below if len(below_class[key]) > 1 else ""
        group = group or (above if classes_within_patients else "")
        part = next((PARTS[bare(name)] for name in folders if bare(name) in PARTS), "")
        entries.append(Entry(path, root / path, plain_number(label), group=group, published=part))
    count = len({entry.group for entry in entries} - {""})
    note = f"{count} subfolders are each taken for one patient. A label table can say otherwise."
    return Listing(entries, (note,) if count else ())


def list_figshare(root: Path, paths: list[str]) -> Listing:
    """`N.mat` files carry their own labels, and `cvind.mat` has the fold of slice N."""
    import h5py

    folds = {}
    for index in sorted(root.rglob("cvind.mat"))[:1]:
        try:
            with h5py.File(index) as file:
                folds = {str(n): str(int(f)) for n, f in enumerate(np.ravel(file["cvind"]), 1)}
        except (OSError, KeyError) as error:
            raise UserError(f"Cannot read the folds in {index}: {first_line(error)}") from error
    return Listing([Entry(p, root / p, fold=folds.get(Path(p).stem, "")) for p in paths])
