"""Download published weights into the cache, and convert them.

For a cluster without internet, run this elsewhere, copy the cache's `weights` folder over, and
point BT_JAX_CACHE at the folder that holds it.
"""

from bt_jax.cli import common
from bt_jax.errors import UserError


def main(arguments: list[str]) -> None:
    parser = common.new_parser("convert_weights", __doc__)
    parser.add_argument("names", nargs="+", metavar="NAME", help="a backbone, NAME.TAG, or `all`")
    names = parser.parse_args(arguments).names

    from bt_jax.models.registry import BACKBONES, find_spec
    from bt_jax.models.weights import converted_folder

    specs = {name: find_spec(name) for name in (BACKBONES if "all" in names else names)}
    failures = []
    for name, spec in specs.items():
        try:
            print(
                f"{name}: {converted_folder(spec) if spec.weights else 'has no published weights'}"
            )
        except UserError as error:
            failures.append(f"\n  {name}: {error}")
    if failures:
        raise UserError(f"Some weights cannot be had:{''.join(failures)}")
