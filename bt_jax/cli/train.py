"""Train a config and score it. The same command again resumes the run."""

import shlex
from pathlib import Path
from typing import Any

from bt_jax.cli import flags


def summary(metrics: dict[str, Any], folder: Path) -> str:
    from bt_jax.evaluation.pages import PROTOCOL_LABELS, caveats, shown

    test, width = metrics["test"], max(len(method["name"]) for method in metrics["methods"])
    lines = [
        f"\n{metrics['name']}. {PROTOCOL_LABELS[metrics['protocol']]}.",
        *caveats(metrics),
        f"Test accuracy in % (95% interval), on {test['count']:,} images in {test['groups']:,} groups:",
        *(f"  {m['name']:{width}}  {shown(m, 'accuracy')}" for m in metrics["methods"]),
        f"\nResults are in {folder}. Open {folder / 'report.html'}",
    ]
    if metrics["synthetic"]:
        train = f"{flags.invocation('train')} --config=configs/ds3.py:quick"
        lines += [
            "Next, on real MRI:",
            f"  {train}                            # downloads DS3",
            f"  {train} --config.data.path=FOLDER  # your own class folders",
        ]
    else:
        model = shlex.quote(str(folder / "model"))
        lines.append(f"Predict with: {flags.invocation('predict')} --model={model} IMAGE...")
    return "\n".join(lines)


def main(arguments: list[str]) -> None:
    parser = flags.new_parser("train", __doc__, epilog=flags.settings_help())
    parser.add_argument(
        "--config", required=True, metavar="FILE[:VARIANT,...]", help="such as configs/ds3.py:quick"
    )
    parser.add_argument("--workdir", type=Path, help="the run folder (default: runs/NAME-HASH)")
    options, rest = parser.parse_known_args(arguments)
    settings = flags.load_settings(options.config, flags.parse_overrides(rest))

    from bt_jax.experiments.run import run
    from bt_jax.experiments.run_folder import default_folder

    folder = (options.workdir or default_folder(settings)).expanduser()
    print(summary(run(settings, folder), folder))
