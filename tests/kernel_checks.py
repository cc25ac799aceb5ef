"""Checks of the vectorized kernels, for a process that targets another CPU.

Run one as `python -m tests.kernel_checks NAME`. Each compiles only a part of the kernels.
"""

import sys

import numpy as np
from hypothesis import HealthCheck, given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from daskcluster.kernels.nearest import Centres, assign
from daskcluster.kernels.pairwise import distances
from daskcluster.kernels.seeds import greedy_seeds
from daskcluster.kernels.transform import to_all_centres
from daskcluster.kernels.transpose import by_rows
from daskcluster.kernels.vectors import HAS_INTEGER_PRODUCTS

from .hard_cases import assert_brute_force, forced, hard_cases

SEEDED = settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
RNG = np.random.default_rng(0)


def assert_steps_equal_brute_force(paths, case):
    """The later steps use the bounds in the memo."""
    rows, initial_centers, weights = case
    for path in paths:
        centers = initial_centers
        memo = {}
        for _ in range(3):
            with forced(path):
                assignment = assign(rows, Centres(centers), weights, totals=True, memo=memo)
            assert_brute_force(assignment, rows, centers, weights)
            totals = assignment.totals
            centers = centers + totals[:, :-3] / np.maximum(totals[:, -2:-1], 0.1)


def check_default_path():
    """With AVX2, this shape uses integer products."""
    rows = RNG.normal(size=(1000, 40)).astype(np.float32)
    labels = assign(rows, Centres(rows[:60])).labels
    assert_array_equal(labels, cdist(rows, rows[:60]).argmin(axis=1))


@SEEDED
@given(hard_cases())
def check_scans(case):
    paths = ["direct", "balls", "few", "shorts"]
    assert_steps_equal_brute_force(paths if HAS_INTEGER_PRODUCTS else paths[:-1], case)


@SEEDED
@given(hard_cases(dtypes=[np.float32]))
def check_groups(case):
    paths = ["floats", "sketched floats", "bytes", "sketched bytes"]
    assert_steps_equal_brute_force(paths if HAS_INTEGER_PRODUCTS else paths[:2], case)


def check_distances():
    for column_count in (3, 37):
        rows = RNG.normal(size=(1030, column_count)).astype(np.float32)
        centers = rows[:21].astype(float) + 0.5
        expected = cdist(rows, centers)
        assert_allclose(distances(rows, centers, root=True), expected, rtol=1e-12)
        transformed = to_all_centres(rows, Centres(centers), np.float32, root=True)
        assert_allclose(transformed, expected, rtol=1e-6)
        assert_array_equal(by_rows(np.asfortranarray(rows), rows.dtype), rows)
        # With one trial, the second seed is the median row by squared distance from the first.
        seeds = greedy_seeds(rows.astype(float), np.ones(len(rows)), np.full((2, 1), 0.5))
        costs = np.cumsum(cdist(rows[seeds[:1]], rows, "sqeuclidean"))
        assert seeds[1] == np.searchsorted(costs, costs[-1] / 2)


CHECKS = {
    "default path": check_default_path,
    "scans": check_scans,
    "groups": check_groups,
    "distances": check_distances,
}

if __name__ == "__main__":
    CHECKS[sys.argv[1]]()
