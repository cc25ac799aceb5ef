"""Opening a fit's checkpoint."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..algorithms.kmeans import Starts
from ..algorithms.leaves import Found, Leaves
from ..algorithms.minibatch import Running, Training
from ..algorithms.sampling import Draw, Drawn, Sample
from ..algorithms.spread import Spread
from ..algorithms.survey import Survey
from ..data.checkpoint import Checkpoint
from ..data.dataset import Dataset
from ..data.inputs import InputFiles
from ..data.location import Location, PathLike
from ..data.space import Space

#: All that a checkpoint may hold beside numbers and arrays. Their names and fields are its format.
_RECORDS = (Draw, Drawn, Found, Leaves, Running, Sample, Space, Spread, Starts, Survey, Training)
#: Parameters that change no centre.
_INCIDENTAL = ("checkpoint", "compute_labels", "copy_x", "verbose")


def open_checkpoint(
    path: PathLike | None,
    kind: str,
    parameters: Mapping[str, Any],
    data: Dataset,
    inputs: InputFiles,
) -> Checkpoint:
    if path is None:
        return Checkpoint()
    checkpoint = Checkpoint(Location.of(path, data.options.storage_options), inputs, _RECORDS)
    given = {
        name: _comparable(value) for name, value in parameters.items() if name not in _INCIDENTAL
    }
    reading = data.feature_names, data.source.weights, repr(data.options.nodata)
    checkpoint.require({"the estimator": kind, **given, "how the data is read": reading})
    return checkpoint


def remove_samples(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `state` of a finished k-means fit without its input rows.

    The same call then repeats only the last pass.
    """
    state = dict(state)
    if starts := state.get("starts"):
        if isinstance(starts, Starts):
            state["starts"] = starts._replace(sample=None)  # type: ignore[arg-type]
        else:  # Lloyd's initial centers are rows, and each run has stored later ones
            variance, spread, initial_centers = starts
            state["starts"] = variance, spread, [None] * len(initial_centers)
    if "summary" in state:
        training, suffices = state["summary"]
        state["summary"] = replace(training, judge=None), suffices
    if "blocks" in state:
        state["blocks"] = replace(state["blocks"], judge=None)
    return state


def _comparable(value: Any) -> Any:
    """The same in every process, for the same call."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    if isinstance(value, str | None):
        return value
    return np.array(value.toarray() if hasattr(value, "toarray") else value, float)
