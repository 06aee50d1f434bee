"""How often the intervals hold the truth, and the paired test rejects a true null, on made-up rows.

python -m tests.evaluation.simulation
"""

import numpy as np
import pandas as pd
from scipy.special import softmax

from bt_jax.evaluation import differences, metrics

CLASSES = tuple("abc")
SCORES = ("accuracy", "balanced_accuracy", "f1", "auc", "log_loss", "brier_score")


def patients(rng, count):
    """Labels, groups and what a scan shows. Patients differ in size, and some are hard."""
    groups = np.arange(count).repeat(rng.geometric(1 / 10, count))
    labels = rng.choice(3, count, p=[0.5, 0.3, 0.2])[groups]
    shown = 3 * np.eye(3)[labels] + rng.normal(0, 0.9, (count, 3))[groups]
    return labels, groups, shown


def trained(rng, labels, groups, shown, luck=0.0):
    """One run, whose errors also cluster by patient. `luck` is the spread of runs' skill."""
    noise = rng.normal(0, 0.5, (groups.max() + 1, 3))[groups] + rng.normal(0, 0.6, shown.shape)
    probabilities = softmax(shown + noise + rng.normal(0, luck) * np.eye(3)[labels], 1)
    return differences.Scored(probabilities, probabilities.argmax(1), labels, groups)


def coverage(count, trials, seed=0):
    """For each score, the share of the intervals given that hold its value on 50,000 patients."""
    rng = np.random.default_rng(seed)
    everyone = trained(rng, *patients(rng, 50_000))
    truth = {k: x[0] for k, x in metrics.jackknifed(*everyone[:3], everyone.groups, 0).items()}
    rows = []
    for _ in range(trials):
        run = trained(rng, *patients(rng, count))
        found = metrics.summarize(run.probabilities, run.labels, run.groups, CLASSES)
        pairs = {name: (found[f"{name}_interval"], np.mean(truth[name])) for name in SCORES}
        for name in ("sensitivity", "precision", "auc"):
            pairs[f"rare {name}"] = found["per_class"]["c"][f"{name}_interval"], truth[name][2]
        rows.append({name: x[0] <= true <= x[1] for name, (x, true) in pairs.items() if x})
    return pd.DataFrame(rows).astype(float).mean()


def rejections(count, trials, seeds=1, splits=1, seed=0):
    """For each score, how often two equally good methods differ at p < 0.05."""
    rng, rows, luck = np.random.default_rng(seed), [], 0.15 * (seeds * splits > 1)
    for _ in range(trials):
        data, pairs = patients(rng, count * min(splits, 3)), []
        for _ in range(splits):  # these overlap, as the test sets of several seeds do
            is_test = np.isin(data[1], rng.choice(data[1].max() + 1, count, replace=False))
            test = [column[is_test] for column in data]
            pairs.append([[trained(rng, *test, luck) for _ in range(seeds)] for _ in "ab"])
        found = differences.paired_differences(pairs)
        rows.append({name: x.p_value < differences.SIGNIFICANT for name, x in found.items()})
    return pd.DataFrame(rows).mean()


if __name__ == "__main__":
    designs = {"one run": (1, 1), "five seeds": (5, 1), "five splits": (1, 5)}
    covered = {count: coverage(count, 1000) for count in (25, 150)}
    rejected = {
        (name, n): rejections(n, 1000, *x) for name, x in designs.items() for n in (25, 150)
    }
    for table in (covered, rejected):
        print((100 * pd.DataFrame(table)).round(1).to_string())
