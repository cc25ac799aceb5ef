"""Inputs with known results, and plain NumPy oracles."""

import threading
import time

import dask
import dask.array as da
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

NODES = np.array([[0.0, 0], [0, 100], [100, 0]])
OFFSETS = np.tile([[1.0, 0], [-1, 0], [0, 1], [0, -1]], (25, 1))
#: Three groups of 100 rows, each row at distance 1 from its centre.
B = np.concatenate([NODES[group] + OFFSETS for group in (0, 2, 1)])
B.setflags(write=False)
#: Seconds after which a wait counts as a hang.
HANG_TIMEOUT = 300


def wait_until(condition, description):
    """The timeout only detects a hang, so it allows for a slow and busy machine."""
    deadline = time.monotonic() + HANG_TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {description}"
        time.sleep(0.1)


def column(*values, dtype=float):
    return np.array(values, dtype)[:, None]


def normal(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def blobs(rows, columns, groups, seed=0, spread=4):
    rng = np.random.default_rng(seed)
    means = spread * rng.normal(size=(groups, columns))
    return means[rng.integers(groups, size=rows)] + rng.normal(size=(rows, columns))


def in_order(centres):
    return centres[np.lexsort(np.round(centres / 10).T[::-1])]


def assert_b_result(model, shift=0, inertia=300):
    assert_allclose(in_order(model.cluster_centers_), NODES + shift, atol=1e-6)
    assert_array_equal(model.cluster_sizes_, [100] * 3)
    assert_allclose(model.inertia_, inertia)


def assert_b_labels(labels):
    groups = np.asarray(labels).reshape(3, 100)
    assert sorted(groups[:, 0]) == [0, 1, 2]
    assert (groups == groups[:, :1]).all()


def assert_consistent(model, X, weights=None):
    """Labels, sizes and costs are those of all rows under the returned centres."""
    squares = cdist(np.asarray(X, float), model.cluster_centers_.astype(float), "sqeuclidean")
    labels, k = squares.argmin(axis=1), squares.shape[1]
    weights = np.ones(len(labels)) if weights is None else weights
    assert model.labels_.dtype == np.int32
    assert_array_equal(np.asarray(model.labels_), labels)
    assert_array_equal(np.asarray(model.predict(X)), labels)
    assert_array_equal(model.cluster_sizes_, np.bincount(labels, minlength=k))
    assert_allclose(model.cluster_weights_, np.bincount(labels, weights, k))
    costs = np.bincount(labels, weights * squares.min(axis=1), k)
    assert_allclose(model.cluster_inertia_, costs, atol=1e-15 * costs.sum())
    assert_allclose(model.inertia_, weights @ squares.min(axis=1), rtol=1e-9)


def assert_same_bits(first, second):
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
    assert_array_equal(first.cluster_sizes_, second.cluster_sizes_)
    assert first.inertia_ == second.inertia_


class CountingArray:
    """A Dask array of delayed blocks that count how often they are loaded."""

    def __init__(self, X, n_blocks):
        self.loads, self._lock = np.zeros(n_blocks, int), threading.Lock()
        self._blocks = np.array_split(X, n_blocks)
        load = dask.delayed(lambda index: self._load(index), pure=False)
        parts = [da.from_delayed(load(i), b.shape, X.dtype) for i, b in enumerate(self._blocks)]
        self.array = da.concatenate(parts)

    def _load(self, index):
        with self._lock:
            self.loads[index] += 1
        return self._blocks[index]
