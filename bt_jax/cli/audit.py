"""Check a data set for copies, leaks, label conflicts and shortcuts, and write a repaired split."""

from pathlib import Path

from bt_jax.cli import common


def main(arguments: list[str]) -> None:
    parser = common.new_parser("audit", __doc__)
    parser.add_argument("data", metavar="DATA", help=common.DATA_HELP)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--against", metavar="DATA", help="another set to look for overlap with")
    parser.add_argument("--seed", type=common.natural, default=0, help="for the repaired split")
    parser.add_argument("--no-figshare", action="store_true", help="do not link DS1's patients")
    common.add_data_flags(parser)
    options = parser.parse_args(arguments)

    from bt_jax.data.dataset import Dataset, build_dataset
    from bt_jax.data.sources import list_source
    from bt_jax.reports.audit import write_audit

    settings = common.data_settings(
        options, skip_unreadable=True, link_figshare=not options.no_figshare
    )

    def read(source: str) -> Dataset:
        return build_dataset(list_source(source, settings), settings)

    folder = common.output_folder(options.out, "audit")
    other = (Path(options.against).name, read(options.against)) if options.against else None
    name = Path(options.data).resolve().name
    dataset, train = read(options.data), common.invocation("train")
    findings = write_audit(folder, name, dataset, options.seed, train, other)
    print("\n".join([f"Open {folder / 'report.html'}", *findings]))
