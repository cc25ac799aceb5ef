"""What sets each cluster apart."""

from typing import Any

import numpy as np

from ..algorithms.metrics import Metric
from ..algorithms.scaling import find_varying_columns
from ..extras import require


def feature_names(model: Any) -> list[str]:
    names = getattr(model, "feature_names_in_", None)
    return [f"x{index}" for index in range(model.n_features_in_)] if names is None else list(names)


def standard_scores(model: Any) -> np.ndarray:
    """How many standard deviations each centre is from the mean of all, in each feature."""
    centres = model.cluster_centers_.astype(float)
    means = np.average(centres, axis=0, weights=model.cluster_weights_)
    precision = float(np.finfo(model.cluster_centers_.dtype).eps) / 4
    varies = find_varying_columns(model.feature_std_, means, precision)
    return (centres - means) / np.where(varies, model.feature_std_, np.inf)


def profile_of(model: Any, metric: Metric, n_features: int) -> Any:
    require("tables", "pandas")
    import pandas as pd

    weights = model.cluster_weights_
    table = {"size": model.cluster_sizes_, "share": weights / weights.sum()}
    if hasattr(model, "cluster_centers_"):
        mean_cost = model.cluster_inertia_ / np.where(weights > 0, weights, np.inf)
        is_squared = metric.centre not in ("direction", "median")
        names, scores = feature_names(model), standard_scores(model)
        tops = np.argsort(-np.abs(scores), axis=1, kind="stable")[:, :n_features]
        table["spread"] = np.sqrt(mean_cost) if is_squared else mean_cost
        table["features"] = [
            ", ".join(f"{names[j]} {own[j]:+.1f}" for j in top if abs(own[j]) >= 0.05)
            for own, top in zip(scores, tops, strict=True)
        ]
    return pd.DataFrame(table).rename_axis("label")
