"""Bags: slices that share one label, though few of them may show its cause."""

import functools

import numpy as np
import pandas as pd

from bt_jax.data.names import patient_key

LEAST_SLICES = 5  # fewer were probably picked by hand


def first_given(*columns: pd.Series) -> pd.Series:
    return functools.reduce(lambda chosen, other: chosen.where(chosen != "", other), columns)


def volumes(rows: pd.DataFrame) -> pd.Series:
    """Each row's DICOM series, or else its file."""
    return first_given(rows["series"], rows["path"].str.replace(r"#\d+$", "", regex=True))


def people(rows: pd.DataFrame) -> pd.Series:
    """Each row's patient, in one spelling, or failing that its patient's folder, or ""."""
    keys = rows["patient"].map(patient_key)
    patients = rows["patient"].groupby(keys).transform("first").where(keys != "", "")
    return first_given(patients, rows["folder"])


def has_whole_volumes(rows: pd.DataFrame) -> bool:
    """Whether most rows are slices of volumes or series that were labelled as a whole."""
    labels = rows["label"].groupby(volumes(rows))
    is_whole = (labels.transform("nunique") == 1) & rows["wanted"].isna()
    return bool((is_whole & (labels.transform("size") >= LEAST_SLICES)).mean() >= 0.5)


def bag_numbers(rows: pd.DataFrame, kind: str) -> np.ndarray | None:
    """(rows,), for the setting `train.bags`; None if each slice stands for itself."""
    if kind == "patients":
        return pd.factorize(first_given(people(rows), volumes(rows)))[0]
    if kind == "volumes" or (kind == "auto" and has_whole_volumes(rows)):
        return pd.factorize(volumes(rows))[0]
    return None
