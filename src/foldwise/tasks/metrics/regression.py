"""Regression metrics. With several targets, each metric is computed per column and then averaged."""

import numpy as np

from foldwise.core.arrays import Array


def compute_rmse(y_true: Array, y_pred: Array) -> float:
    return float(np.sqrt(((y_true - y_pred) ** 2).mean(axis=0)).mean())


def compute_rmsle(y_true: Array, y_pred: Array) -> float:
    return compute_rmse(np.log1p(y_true), np.log1p(np.maximum(y_pred, 0)))


def compute_mae(y_true: Array, y_pred: Array) -> float:
    return float(np.abs(y_true - y_pred).mean())


def compute_r2(y_true: Array, y_pred: Array) -> float:
    return float(np.mean(1 - ((y_true - y_pred) ** 2).mean(axis=0) / np.maximum(y_true.var(axis=0), 1e-30)))


def compute_pearson(y_true: Array, y_pred: Array) -> float:
    """A constant column has correlation 0."""
    covariance = ((y_true - y_true.mean(axis=0)) * (y_pred - y_pred.mean(axis=0))).mean(axis=0)
    has_variance = (np.ptp(y_true, axis=0) > 0) & (np.ptp(y_pred, axis=0) > 0)
    return float(np.mean(covariance / np.where(has_variance, y_true.std(axis=0) * y_pred.std(axis=0), np.inf)))


def compute_spearman(y_true: Array, y_pred: Array) -> float:
    from scipy.stats import rankdata

    return compute_pearson(rankdata(y_true, axis=0), rankdata(y_pred, axis=0))
