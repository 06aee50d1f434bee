"""Score a model on outside data. Images that overlap its training set are scored apart."""

from pathlib import Path

from bt_jax.cli import common


def main(arguments: list[str]) -> None:
    parser = common.new_parser("evaluate", __doc__)
    common.add_model_flags(parser)
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--skip-unreadable", action="store_true", help="go on without such files")
    options = parser.parse_args(arguments)

    from bt_jax.data.dataset import build_dataset
    from bt_jax.data.sources import list_source
    from bt_jax.reports.pages import caveats, detection_line, shown, subset_lines
    from bt_jax.runs.outside import evaluate_outside

    predictor, folder = (
        common.load_predictor(options),
        common.output_folder(options.out, "evaluate"),
    )
    dataset = build_dataset(
        list_source(options.data), options.skip_unreadable, skip_flag="--skip-unreadable"
    )
    metrics = evaluate_outside(predictor, dataset, Path(options.data).resolve().name, folder)
    headline = "New slices" if metrics["protocol"] == "outside" else "Overlapping slices"
    print("\n".join([*caveats(metrics), "Accuracy in % (95% interval):"]))
    for line in subset_lines({headline: metrics["test"], **metrics["subsets"]}):
        print(f"  {line}")
    print(f"Balanced accuracy: {shown(metrics['test'], 'balanced_accuracy')}")
    if "tumour_or_none" in metrics["test"]:
        print(detection_line(metrics["test"]))
    print(f"Open {folder / 'report.html'}")
