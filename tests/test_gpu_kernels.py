"""The GPU's kernels against brute force and the CPU's. They skip without a GPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from daskcluster.algorithms.totals import Totals
from daskcluster.kernels.devices import placed
from daskcluster.kernels.nearest import Centres, assign
from daskcluster.kernels.rows import moments_about, unit_rows
from daskcluster.kernels.transform import to_all_centres

from .hard_cases import assert_brute_force, hard_cases, squares_of
from .support import blobs, normal

pytestmark = pytest.mark.usefixtures("gpu")


@contextmanager
def sketching(wanted=True):
    with (
        patch("daskcluster.kernels.cuda.nearest.sketches_pay", lambda *_: wanted),
        patch("daskcluster.kernels.cuda.nearest._LEAST_SHARE", 0),
    ):
        yield


def on_gpu(rows, centres, weights=None, **wanted):
    return assign(placed(rows, "cuda"), Centres(centres), weights, **wanted)


def assert_as_on_cpu(rows, centres, weights=None):
    ours = on_gpu(rows, centres, weights, totals=True)
    rows = rows.astype(np.float32) if rows.dtype == np.float16 else rows
    theirs = assign(rows, Centres(centres), weights, totals=True)
    assert_array_equal(ours.labels, theirs.labels)
    assert_allclose(ours.distances, theirs.distances, rtol=1e-13)
    assert_allclose(np.asarray(ours.totals), theirs.totals, rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize("widths", [(1,), (2,), (3,), (7, 8), (16,), (33,), (128,), (130,)])
@given(data=st.data())
def test_labels_and_totals_equal_brute_force(widths, data):
    rows, centres, weights = data.draw(hard_cases(widths))
    found = on_gpu(rows, centres, weights, totals=True)
    assert_brute_force(found, rows, centres, weights)
    assert_array_equal(found.labels, assign(rows, Centres(centres)).labels)


@given(hard_cases([130]))
def test_sketches_change_no_label(case):
    rows, centres, _ = case
    with sketching():
        found = on_gpu(rows, centres, distances=False)
    assert_array_equal(found.labels, squares_of(rows, centres).argmin(axis=1))


@given(hard_cases([3, 33]))
def test_float16_rows(case):
    rows, centres, weights = case
    scale = 1e4 / max(np.abs(rows).max(initial=0), np.abs(centres).max(), 1e-20)
    rows, centres = (rows * scale).astype(np.float16), centres * scale
    assert_brute_force(on_gpu(rows, centres, weights, totals=True), rows, centres, weights)


@given(hard_cases([3, 33]))
def test_rows_of_unit_length(case):
    rows, centres = unit_rows(case[0])[0], unit_rows(case[1])[0][:]
    assert_brute_force(on_gpu(rows, centres, case[2], totals=True), rows[:], centres, case[2])


@pytest.mark.parametrize(
    ("columns", "k"), [(2, 20_000), (64, 5000), (128, 40_000), (400, 4500), (1536, 300), (5000, 9)]
)
def test_large_shapes_equal_the_cpus(columns, k):
    rows = blobs(50_000 * 128 // max(128, columns), columns, k // 2 + 1, spread=1.5)
    rows = (rows * np.arange(1, columns + 1) ** -0.5).astype(np.float32)
    assert_as_on_cpu(rows, rows[:k] + 0.01 * normal(k, columns))


@pytest.mark.parametrize("columns", [128, 768])
@pytest.mark.parametrize("sketches", [False, True])
def test_near_ties_whose_roundings_all_fall_one_way(columns, sketches):
    """All products have one sign, so a tensor core's truncations add up."""
    rng = np.random.default_rng(0)
    centres = np.concatenate([np.zeros((600, columns)), rng.uniform(1, 1.5, (200, columns))])
    centres = centres.astype(np.float16).astype(float)
    one, other = centres[rng.integers(600, 800, (2, 5000))]
    rows = one + (other - one) * (0.5 + 10.0 ** rng.uniform(-8, -1, (5000, 1)) * normal(5000, 1))
    with sketching(sketches and columns > 128):
        assert_as_on_cpu(rows, centres)


def test_sketches_settle_most_rows_that_have_leading_directions():
    from daskcluster.kernels.cuda import nearest

    rows = (blobs(20_000, 400, 2000, spread=2) * np.arange(1, 401) ** -0.5).astype(np.float32)
    centres = Totals(assign(rows, Centres(rows[:4096]), totals=True).totals).means(rows[:4096])
    with patch.object(nearest, "_among_all", wraps=nearest._among_all) as among_all:
        assert_as_on_cpu(rows, centres)
    assert len(among_all.call_args.args[0]) < len(rows) / 2


@pytest.mark.parametrize("k", [1, 2, 100])
def test_gaps_are_near_enough(k):
    rows, centres = blobs(2000, 7, 20), 4 * normal(k, 7, seed=1)
    squares = np.sort(np.pad(squares_of(rows, centres), [(0, 0), (0, 1)], constant_values=np.inf))
    found = on_gpu(rows, centres, gaps=True)
    assert_allclose(found.distances + found.gaps, squares[:, 1], rtol=1e-2)
    assert (found.gaps >= 0).all()


def test_bits_are_the_same_every_time_and_wherever_the_rows_wait():
    rows, weights = blobs(30_000, 33, 5).astype(np.float32), normal(30_000, 1)[:, 0] ** 2
    streamed, centres = placed(unit_rows(rows)[0], "cuda"), Centres(normal(40, 33) / 6)
    kept = streamed.kept(np.inf)
    assert kept.resident
    assert not streamed.kept(10**6).resident
    first = assign(streamed, centres, weights, totals=True)
    for same in (streamed, kept, kept, pickle.loads(pickle.dumps(kept)), kept.kept(0)):
        again = assign(same, centres, weights, totals=True)
        assert_array_equal(np.asarray(again.totals), np.asarray(first.totals))
        assert_array_equal(again.distances, first.distances)
        assert_array_equal(same.take(np.array([7, 2]), axis=0)[:], streamed[[7, 2]])
        assert_array_equal(same[::999], unit_rows(rows)[0][::999])


def test_threads_that_share_the_card_leave_each_others_memory_alone():
    rows, centres = normal(3000, 16).astype(np.float32), normal(50, 16, seed=1)
    kept, expected = placed(rows, "cuda").kept(np.inf), assign(rows, Centres(centres)).labels

    def use(count):
        picks = np.arange(count % 7 + 1) * 11
        assert_array_equal(kept[picks], rows[picks])
        assert_array_equal(kept.take(picks, axis=0)[:], rows[picks])
        assert_array_equal(on_gpu(rows[:count], centres).labels, expected[:count])

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(use, [1, 2, 3, 5, 3000] * 200))


@pytest.mark.parametrize("count", [1, 40, 5000])
@pytest.mark.parametrize("masked", [False, True])
def test_farthest_rows_are_the_cpus(count, masked):
    rows = np.round(normal(999, 2))  # with ties, and with rows that lie on their centres
    centres, among = np.array([[0.0, 0], [1, 1]]), np.arange(999) % 3 > 0 if masked else None
    ours, theirs = on_gpu(rows, centres), assign(rows, Centres(centres))
    assert_array_equal(ours.farthest(count, among), theirs.farthest(count, among))


def test_totals_merge_and_step_as_arrays_do():
    rows, centres = blobs(3000, 7, 5), 4 * normal(5, 7)
    parts = [Totals(on_gpu(half, centres, totals=True).totals) for half in np.split(rows, 2)]
    plain = pickle.loads(pickle.dumps(parts))
    assert isinstance(plain[0].table, np.ndarray)
    expected = (plain[0] + plain[1]).means(centres)
    for first, second in (parts, (parts[0], plain[1]), (plain[0], parts[1])):
        assert_array_equal((first + second).means(centres), expected)
    parts[0] += parts[1]
    assert_array_equal(parts[0].means(centres), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_to_all_centres(dtype):
    rows, centres = (1e4 + normal(333, 33)).astype(dtype), 1e4 + normal(70, 33, seed=1)
    found = to_all_centres(placed(rows, "cuda"), Centres(centres), dtype, root=True)
    assert found.dtype == dtype
    assert_allclose(found, cdist(rows, centres), rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("weighted", [False, True])
def test_moments(weighted):
    rows, weights = normal(999, 7).astype(np.float32), np.arange(999.0) if weighted else None
    for form in (rows, unit_rows(rows)[0]):
        ours = moments_about(placed(form, "cuda"), weights, rows[0])
        for found, expected in zip(ours, moments_about(form, weights, rows[0]), strict=True):
            assert_allclose(found, expected, rtol=1e-11)
