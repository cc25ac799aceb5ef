"""The steps that give a block's rows their labels and distances. They travel to the workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..algorithms.metrics import Metric
from ..data.block import Block
from ..kernels.nearest import Centres, assign
from ..kernels.pairwise import own_distances
from ..kernels.transform import to_all_centres

_latest_sites: WeakKeyDictionary[Any, tuple[np.ndarray, Centres]] = WeakKeyDictionary()


def sites_of(model: Any, values: np.ndarray, metric: Metric) -> Centres:
    """A model's sites, laid out once for all its calls, unless someone has changed them since."""
    seen, sites = _latest_sites.get(model, (None, None))
    if (
        seen is None
        or sites is None
        or sites.distance != metric.distance
        or not np.array_equal(seen, values)
    ):
        seen = values.copy()
        sites = metric.centres(seen)
        _latest_sites[model] = seen, sites
    return sites


@dataclass(frozen=True)
class Labeller:
    metric: Metric
    #: What rows are assigned to. None if a row holds its distances to them.
    sites: Centres | None
    #: For each column of labels, the cluster of each site. None if the sites are the centres.
    columns: Mapping[str, np.ndarray | None]
    #: Of the first column's clusters, if they are not the sites.
    centres: np.ndarray | None = None

    def record(self, distance: np.dtype | None) -> np.dtype:
        labels = [(name, np.dtype(np.int32)) for name in self.columns]
        return np.dtype(labels if distance is None else [*labels, ("distance", distance)])

    def labels(self, block: Block) -> np.ndarray:
        return block.spread(self.measure(block, with_distances=False)[0][0], -1)

    def records(self, record: np.dtype, block: Block) -> np.ndarray:
        labels, apart = self.measure(block, "distance" in (record.names or ()))
        records = np.empty(block.size, record)
        for name, column in zip(self.columns, labels, strict=True):
            records[name] = block.spread(column, -1)
        if apart is not None:
            records["distance"] = block.spread(apart, np.nan)
        return records

    def measure(
        self, block: Block, with_distances: bool
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        """The usable rows' labels in each column, and distances to the first one's centres."""
        if self.sites is None:
            nearest = block.rows[:].argmin(axis=1)
        else:
            found = assign(block.rows, self.sites, distances=with_distances)
            nearest, apart = found.labels, found.distances
        labels = [
            nearest if groups is None else groups[nearest] for groups in self.columns.values()
        ]
        if not with_distances:
            return labels, None
        if self.centres is not None:
            apart = own_distances(block.rows, self.centres, labels[0], self.metric.distance)
        return labels, self.metric.report(apart)


def distances_to(centres: Centres, metric: Metric, dtype: type, block: Block) -> np.ndarray:
    found = to_all_centres(block.rows, centres, dtype, root=metric.is_euclidean)
    return block.spread(found if metric.is_euclidean else metric.report(found), np.nan)
