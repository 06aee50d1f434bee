"""Compare runs: seeds averaged, and each experiment tested against the first one given."""

from pathlib import Path

from bt_jax.cli import common


def main(arguments: list[str]) -> None:
    parser = common.new_parser("report", __doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="or a sweep's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    options = parser.parse_args(arguments)

    from bt_jax.runs.comparison import compare_runs

    table, verdicts = compare_runs(options.runs, common.output_folder(options.out, "report"))
    print("\n".join([table.to_string(index=False), *verdicts]))
    print(f"Open {options.out / 'report.html'}")
