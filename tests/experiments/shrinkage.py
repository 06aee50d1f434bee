"""The ensemble's weights against the plain average, over ten development splits of a data set.

    python -m tests.experiments.shrinkage CONFIG DATA [FIRST_SEED]

The weak members are ResNet18 and MobileNetV2 on 32-pixel inputs. No test row is used.
"""

import itertools
import sys

import pandas as pd

from bt_jax.cli.flags import load_settings
from bt_jax.evaluation.metrics import brief
from bt_jax.experiments.candidates import train_candidate
from bt_jax.experiments.ensemble import weigh
from bt_jax.experiments.planning import plan
from bt_jax.experiments.results import calibrated

METHODS = "Plain average", "PSO ensemble", "Unshrunk PSO weights"


def scores(config, data, first_seed=0):
    known, seeds = {}, range(int(first_seed), int(first_seed) + 10)
    for inner_folds, seed in itertools.product((0, 4), seeds):
        changes = {"split.develop": True, "split.inner_folds": inner_folds, "seed": seed}
        settings = load_settings(config, {"data.path": data, **changes})
        job, starts, (split,), _ = plan(settings, known)
        good = [train_candidate(job, start, split) for start in starts]
        weak = [train_candidate(job, start._replace(input_size=32), split) for start in starts[:2]]
        for members in (good, good + weak):
            test = calibrated(job, split, weigh(job, members, split)).test
            for method in METHODS:
                case = {"members": len(members), "inner_folds": inner_folds, "method": method}
                yield case | {"seed": seed} | brief(test[method], job.dataset.labels[split.test])


if __name__ == "__main__":
    table = pd.DataFrame(scores(*sys.argv[1:])).set_index(
        ["method", "members", "inner_folds", "seed"]
    )
    table["accuracy"] *= 100
    cases = ["members", "inner_folds"]
    print(f"{METHODS[0]}:\n{table.loc[METHODS[0]].groupby(cases).mean().round(4)}")
    for method in METHODS[1:]:
        leads = (table.loc[method] - table.loc[METHODS[0]]).groupby(cases).agg(["mean", "sem"])
        print(f"{method}, less that:\n{leads.round(4)}")
