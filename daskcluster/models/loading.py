"""From a model file to a model."""

from collections.abc import Mapping
from typing import Any

from ..data.archive import read_archive
from ..data.location import Location
from .kmeans import KMeans
from .minibatch import MiniBatchKMeans
from .tree import AgglomerativeClustering

MODELS = {kind.__name__: kind for kind in (KMeans, MiniBatchKMeans, AgglomerativeClustering)}


def load_model(place: Location, kinds: Mapping[str, Any] = MODELS) -> Any:
    with read_archive(place, "model") as (kind, content):
        return kinds[kind](**content["parameters"])._restore(content["state"])
