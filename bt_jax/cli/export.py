"""Write a trained model as one ONNX file, from the networks' input to calibrated probabilities."""

from pathlib import Path

from bt_jax.cli import common
from bt_jax.errors import UserError


def main(arguments: list[str]) -> None:
    parser = common.new_parser("export", __doc__)
    common.add_model_flags(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    options = parser.parse_args(arguments)
    if options.out.exists() and (options.out.is_dir() or options.out.suffix != ".onnx"):
        raise UserError(f"{options.out} exists, and is no ONNX file. Choose another --out.")

    from bt_jax.inference.export import export

    predictor = common.load_predictor(options)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    difference = export(predictor, options.out)
    print(f"Wrote {options.out}. On test patterns, ONNX Runtime agrees to {difference:.0e}.")
