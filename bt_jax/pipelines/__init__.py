"""What follows the split, one short function for each paper."""

from collections.abc import Callable

from bt_jax.pipelines import cvg_net, ensemble, fusion
from bt_jax.pipelines.outcome import Outcome
from bt_jax.registry import Registry
from bt_jax.stages.job import Job

PIPELINES = Registry[Callable[[Job], Outcome]](
    "pipeline",
    ensemble=ensemble.ensemble,
    fine_tune=ensemble.fine_tune,
    fusion_svm=fusion.fusion_svm,
    cvg_net=cvg_net.cvg_net,
)
