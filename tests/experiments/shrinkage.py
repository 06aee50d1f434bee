"""The ensemble's weights against the plain average, over ten development splits of a data set.

    python -m tests.experiments.shrinkage CONFIG DATA [FIRST_SEED]

The weak members are ResNet18 and MobileNetV2 on 32-pixel inputs. No test row is used.
"""

import itertools
import sys

import pandas as pd

from bt_jax.config import load_settings
from bt_jax.evaluation.metrics import brief
from bt_jax.pipelines.ensemble import weigh
from bt_jax.runs.planning import plan
from bt_jax.runs.results import calibrated
from bt_jax.stages.candidates import train_candidate

METHODS = "Plain average", "PSO ensemble", "Unshrunk PSO weights"


def scores(config, data, first_seed=0):
    known, seeds = {}, range(int(first_seed), int(first_seed) + 10)
    for inner_folds, seed in itertools.product((0, 4), seeds):
        changes = {"split.develop": True, "split.inner_folds": inner_folds, "seed": seed}
        settings = load_settings(config, {"data.path": data, **changes})
        planned = plan(settings, known)
        (job,), starts = planned.jobs(), planned.starts
        good = [train_candidate(job, start) for start in starts]
        weak = [train_candidate(job, start._replace(input_size=32)) for start in starts[:2]]
        for members in (good, good + weak):
            fold = calibrated(job, weigh(job, members))
            test = fold.baselines | {fold.outcome.method: fold.probabilities}
            for method in METHODS:
                case = {"members": len(members), "inner_folds": inner_folds, "method": method}
                yield (
                    case
                    | {"seed": seed}
                    | brief(test[method], planned.dataset.labels[job.split.test])
                )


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
