"""Compare runs: seeds averaged, and each protocol beside the published figure."""

from pathlib import Path

from bt_jax.cli import common


def main(arguments: list[str]) -> None:
    parser = common.new_parser("report", __doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    options = parser.parse_args(arguments)

    from bt_jax.runs.comparison import compare_runs

    print(
        compare_runs(options.runs, common.output_folder(options.out, "report")).to_string(
            index=False
        )
    )
    print(f"Open {options.out / 'report.html'}")
