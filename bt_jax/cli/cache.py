"""Show what the cache holds, and prune it.

Pruning deletes what has gone unused for longest. It spares downloads, published weights, and
whatever a run is using. Run folders and models do not depend on the cache.
"""

import itertools

from bt_jax.cli import common


def gigabytes(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)


def main(arguments: list[str]) -> None:
    parser = common.new_parser("cache", __doc__)
    parser.add_argument("--prune", action="store_true", help="delete entries down to the limit")
    parser.add_argument(
        "--limit", type=gigabytes, metavar="GB", help="for this once, in place of BT_JAX_CACHE_GB"
    )
    options = parser.parse_args(arguments)

    from bt_jax import cache, store

    limit = cache.limit_gb() if options.limit is None else options.limit
    if options.prune:
        print(f"Freed {cache.prune(limit) / 1e9:.2f} GB.")
    entries = sorted(cache.entries())
    total = sum(entry.size for entry in entries)
    print(f"{store.cache_folder()} holds {total / 1e9:.2f} GB. Its limit is {limit:g} GB.")
    for kind, found in itertools.groupby(entries, lambda entry: entry.kind):
        sizes = [entry.size for entry in found]
        note = "  never pruned" if kind in cache.NEVER_PRUNED else ""
        print(f"  {kind:12}{len(sizes):7,} entries{sum(sizes) / 1e9:9.2f} GB{note}")
