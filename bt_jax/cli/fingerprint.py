"""Compute the table that gives copies of DS1's slices their patients, folds and masks."""

from pathlib import Path

from bt_jax.cli import common
from bt_jax.errors import UserError
from bt_jax.settings import DataSettings


def main(arguments: list[str]) -> None:
    parser = common.new_parser("fingerprint", __doc__)
    parser.add_argument("data", nargs="?", metavar="DATA", help="DS1 (default: download it)")
    parser.add_argument("--out", type=Path, required=True, help="the .npz file to write")
    options = parser.parse_args(arguments)

    from bt_jax.data.dataset import build_dataset
    from bt_jax.data.fingerprints import frame_fingerprints
    from bt_jax.data.grouping import FigshareTable, save_figshare_table
    from bt_jax.data.masks import tumour_masks
    from bt_jax.data.public import fetch_public
    from bt_jax.data.sources import list_source

    listing = list_source(options.data or str(fetch_public("ds1")))
    dataset = build_dataset(listing, DataSettings(link_figshare=False), "a table without them")
    rows, frames = dataset.rows, frame_fingerprints(dataset.icons)
    masks = [tumour_masks(dataset, method) for method in ("head", "none")]
    if not all(rows["patient"]) or masks[0] is None or masks[1] is None:
        raise UserError("The slices need patients and masks: give the .mat files, or such a table.")
    patients, folds = rows["patient"].to_numpy(str), rows["fold"].to_numpy(str)
    table = FigshareTable(dataset.heads, frames, patients, folds, masks[0], masks[1])
    save_figshare_table(options.out, table)
    print(f"{options.out}: {len(rows):,} slices of {len(set(patients))} patients")
