"""Score a model on outside data. Images that overlap its training set are scored apart."""

from pathlib import Path

from bt_jax.cli import common


def main(arguments: list[str]) -> None:
    parser = common.new_parser("evaluate", __doc__)
    common.add_model_flags(parser)
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--skip-unreadable", action="store_true", help="go on without such files")
    common.add_data_flags(parser)
    options = parser.parse_args(arguments)

    from bt_jax.data.dataset import build_dataset
    from bt_jax.data.sources import list_source
    from bt_jax.reports.pages import caveats, detection_lines, subset_lines
    from bt_jax.reports.tables import shown
    from bt_jax.runs.outside import evaluate_outside

    predictor, folder = (
        common.load_predictor(options),
        common.output_folder(options.out, "evaluate"),
    )
    reading = predictor.reading(
        common.data_settings(options, skip_unreadable=options.skip_unreadable)
    )
    listing, pools_bags = list_source(options.data, reading), bool(predictor.model.bags)
    dataset = build_dataset(listing, reading, "--skip-unreadable", every=pools_bags)
    for heading in reading.subgroups:  # a mistyped one fails before the long part
        dataset.column(heading)
    name = Path(options.data).resolve().name
    metrics = evaluate_outside(predictor, dataset, name, folder, reading.subgroups)
    headline = "New slices" if metrics["protocol"] == "outside" else "Overlapping slices"
    print("\n".join([*caveats(metrics), "Accuracy in % (95% interval):"]))
    for line in subset_lines({headline: metrics["test"], **metrics["subsets"]}):
        print(f"  {line}")
    print(f"Balanced accuracy: {shown(metrics['test'], 'balanced_accuracy')}")
    for line in detection_lines(metrics["test"]):
        print(line)
    print(f"Open {folder / 'report.html'}")
