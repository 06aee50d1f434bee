"""The linear SVM in JAX."""

from bt_jax.classical.svm import ConvergenceWarning, Solution, cross_validate, svm_cv_accuracy

__all__ = ["ConvergenceWarning", "Solution", "cross_validate", "svm_cv_accuracy"]
