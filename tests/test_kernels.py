from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from daskcluster.kernels import nearest
from daskcluster.kernels.forms import SparseRows
from daskcluster.kernels.nearest import Centres, assign, balls, many
from daskcluster.kernels.nearest.frame import Frame
from daskcluster.kernels.nearest.grouping import Grouping
from daskcluster.kernels.nearest.margins import scan_margins
from daskcluster.kernels.pairwise import distances
from daskcluster.kernels.randomness import uniforms
from daskcluster.kernels.rows import unit_rows, usable
from daskcluster.kernels.seeds import greedy_seeds
from daskcluster.kernels.transform import to_all_centres
from daskcluster.kernels.transpose import by_rows
from daskcluster.kernels.vectors import HAS_INTEGER_PRODUCTS

from .hard_cases import assert_brute_force, assert_same, forced, hard_cases, squares_of
from .support import blobs, normal

NEEDS_BYTES = pytest.mark.skipif(not HAS_INTEGER_PRODUCTS, reason="needs AVX2 or VNNI")
SCANNED = ["few", pytest.param("shorts", marks=NEEDS_BYTES)]
GROUPED = ["floats", "sketched floats"]
GROUPED += [pytest.param(path, marks=NEEDS_BYTES) for path in ("bytes", "sketched bytes")]


@pytest.mark.parametrize("path", ["direct", "balls", *SCANNED, *GROUPED])
@given(hard_cases())
def test_labels_and_totals_equal_brute_force(path, case):
    rows, centres, weights = case
    with forced(path):
        found = assign(rows, Centres(centres), weights, totals=True)
        assert_array_equal(assign(rows, Centres(centres), distances=False).labels, found.labels)
    with forced("few"):
        assert_same(found, assign(rows, Centres(centres), weights, totals=True))
    assert_brute_force(found, rows, centres, weights)


@given(hard_cases())
def test_no_weights_are_weights_of_one(case):
    rows, centres = case[0], Centres(case[1])
    with forced("few"):
        found = assign(rows, centres, totals=True)
        assert_same(found, assign(rows, centres, np.ones(len(rows)), totals=True))


@pytest.mark.parametrize("path", ["direct", *GROUPED])
@given(hard_cases())
def test_gaps_are_exact_but_among_few(path, case):
    rows, centres, _ = case
    with forced(path):
        found = assign(rows, Centres(centres), gaps=True)
    squares = np.sort(np.pad(squares_of(rows, centres), [(0, 0), (0, 1)], constant_values=np.inf))
    assert_allclose(found.distances + found.gaps, squares[:, 1], rtol=1e-13)


@pytest.mark.parametrize("path", [*SCANNED, *GROUPED])
@given(
    hard_cases(), st.lists(st.sampled_from(["lloyd", "nudge", "jump", "twin", "drop"]), max_size=8)
)
def test_a_memo_changes_no_bit(path, case, changes):
    (rows, centres, weights), memo, rng = case, {}, np.random.default_rng(0)
    for change in [*changes, "none"]:
        with forced(path):
            found = assign(rows, Centres(centres), weights, totals=True, memo=memo)
        with forced("few"):
            assert_same(found, assign(rows, Centres(centres), weights, totals=True))
        some = rng.integers(len(centres), size=3)
        if change == "lloyd":  # in place, which the memo must not be fooled by
            centres += found.totals[:, :-3] / np.maximum(found.totals[:, -2:-1], 0.1)
        elif change == "nudge":
            centres[some] = np.nextafter(centres[some], np.inf)
        elif change == "jump":
            centres[some] *= 10.0 ** rng.integers(-2, 3)
        elif change == "twin":
            centres[some] = centres[some[::-1]][0]
        elif change == "drop":
            centres = centres[: max(1, len(centres) - 1)]


@pytest.mark.parametrize("path", GROUPED)
@pytest.mark.parametrize("signs", [[1], [1, 1, -1, -1], [1, -1], [1, 1, 0, 0]])
def test_columns_that_rise_together_overflow_no_sum(path, signs):
    """All codes of such a row are near the largest, and so are all its products."""
    rows = (10 * normal(600, 1) * np.resize(signs, 100) + normal(600, 100)).astype(np.float32)
    with forced(path):
        found = assign(rows, Centres(rows[::-1][:70]))
    assert_array_equal(found.labels, cdist(rows, rows[::-1][:70]).argmin(axis=1))


@pytest.mark.parametrize("tight", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_lloyds_steps_over_many_chunks(tight, unit):
    """Tight groups are more than bytes can tell apart, so float32 codes take over."""
    rows = blobs(5000, 24, 2 if tight else 60, spread=300 if tight else 2).astype(np.float32)
    rows = unit_rows(rows)[0] if unit else rows
    values, memo = rows[:400].astype(float), {}
    for _ in range(8):
        with forced("bytes" if HAS_INTEGER_PRODUCTS else "floats"):
            found = assign(rows, Centres(values), totals=True, memo=memo)
            assert_same(found, assign(rows, Centres(values), totals=True))
        assert_array_equal(found.labels, cdist(rows[:], values).argmin(axis=1))
        assert (memo["trail"].codes is None) == (tight or not HAS_INTEGER_PRODUCTS)
        values = values + found.totals[:, :-3] / np.maximum(found.totals[:, -2:-1], 1)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("decay", "serve"), [(0.8, True), (0, False)])
def test_sketches_serve_only_where_they_rule_out_enough(monkeypatch, decay, serve, gaps):
    monkeypatch.setattr("daskcluster.kernels.nearest.sketches._LEAST_PAIRS", 0)
    rows = blobs(6000, 270, 300, spread=3 * serve) * np.arange(1, 271) ** -decay
    rows = (rows @ np.linalg.qr(normal(270, 270))[0]).astype(np.float32)
    values, memo = rows[:800].astype(float), {}
    for step in range(3):
        centres = Centres(values)
        found = assign(rows, centres, totals=True, gaps=gaps, memo=memo)
        squares = cdist(rows, values, "sqeuclidean")
        assert_array_equal(found.labels, squares.argmin(axis=1))
        if gaps:
            assert_allclose(found.distances + found.gaps, np.sort(squares)[:, 1], rtol=1e-12)
        assert step or (centres.layout(many.Coded).sketches.rest == 0) == serve
        values = values + found.totals[:, :-3] / np.maximum(found.totals[:, -2:-1], 1)


@given(hard_cases())
def test_a_tour_visits_every_centre_once(case):
    order, places = Grouping.of(Frame(case[1]), toured=True)
    assert_array_equal(order[places], np.arange(len(case[1])))


def test_a_tour_keeps_neighbours_together():
    owners = np.random.default_rng(0).integers(40, size=300)
    centres = 1e6 + 20 * normal(40, 30)[owners] + normal(300, 30)
    order, _ = Grouping.of(Frame(centres), toured=True)
    assert np.count_nonzero(np.diff(owners[order])) == len(set(owners)) - 1


def test_leeways_spare_most_scans_and_change_no_label():
    rows = blobs(9000, 20, 40, spread=2).astype(np.float32)
    values, memo = rows[:90].astype(float), {}
    for _ in range(20):
        found = assign(rows, Centres(values), totals=True, memo=memo)
        apart = cdist(rows, values)
        assert_array_equal(found.labels, apart.argmin(axis=1))
        apart.sort(axis=1)
        share = memo["trail"].values / (apart[:, 1] - apart[:, 0])
        assert share.max() <= 1
        values = values + found.totals[:, :-3] / np.maximum(found.totals[:, -2:-1], 1)
    assert np.mean((share > 0) & (share < 0.99)) > 0.5  # left over from earlier steps


def test_a_swift_centre_costs_only_the_rows_near_it_their_leeway():
    rows = blobs(9000, 20, 40, spread=2).astype(np.float32)
    values, memo, rng = rows[:90].astype(float), {}, np.random.default_rng(0)
    for step in range(6):
        with forced("few"):
            labels = assign(rows, Centres(values), totals=True, memo=memo).labels
        apart = cdist(rows, values)
        assert_array_equal(labels, apart.argmin(axis=1))
        apart.sort(axis=1)
        share = memo["trail"].values / (apart[:, 1] - apart[:, 0])
        assert share.max() <= 1
        assert not step or np.mean((share > 0) & (share < 0.998)) > 0.6  # not scanned again
        values = values + 0.01 * rng.normal(size=values.shape)
        values[rng.integers(90, size=3)] = rows[rng.integers(9000, size=3)]


@NEEDS_BYTES
def test_shorts_that_tie_across_groups_and_places():
    """Mirrored centres score alike, and the groups' least and the places' least name a third."""
    centres = np.zeros((30, 4))
    centres[:, 1] = np.arange(30) * 1e-3
    for first, second in [(1, 12), (12, 20), (0, 29)]:
        values = centres.copy()
        values[[first, second]] = [[50, 0, 3, 0], [50, 0, -3, 0]]
        rows = np.array([[50, 0, each, 0] for each in (-1e-9, 0, 1e-9)])
        with forced("shorts"):
            assert assign(rows, Centres(values)).labels.tolist() == [second, first, first]


def test_totals_that_are_still_held_outlast_the_next_step():
    rows, memo = normal(4000, 40), {}
    with forced("floats"):
        held = assign(rows, Centres(rows[:400]), totals=True, memo=memo).totals[:, -1]
        before = held.copy()
        assign(rows, Centres(rows[:400] + 0.1), totals=True, memo=memo)
    assert memo["trail"].table is not None
    assert_array_equal(held, before)


@NEEDS_BYTES
@pytest.mark.parametrize("columns", [9, 25, 100, 400])
def test_shorts_whose_roundings_all_mislead(columns):
    """The row is a hair nearer the first centre, and all its entries round toward the second."""
    first = np.r_[np.ones(columns - 1), 0] * 23_000 / np.sqrt(columns)
    row = np.r_[-int(0.48 * (columns - 2)), np.full(columns - 2, 0.49), 32_000]
    centres = np.array([first, -first, np.r_[np.zeros(columns - 1), -20_000]])
    with forced("shorts"):  # about the centres' median, which is zero
        assert assign(row[None], Centres(centres)).labels.tolist() == [0]


@pytest.mark.parametrize("columns", [3, 30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_row_in_doubt_over_many_stretches(dtype, columns):
    rows = normal(9000, columns)
    rows[::2] += 1e6
    rows = rows.astype(dtype)
    centres = rows[:41].astype(float)
    found = assign(rows, Centres(centres), gaps=True)
    squares = squares_of(rows, centres)
    assert_array_equal(found.labels, squares.argmin(axis=1))
    squares.sort(axis=1)
    assert_allclose(found.gaps, squares[:, 1] - squares[:, 0], atol=0.1 if columns > 3 else 1e-3)


@pytest.mark.parametrize("path", ["direct", "balls", *SCANNED, *GROUPED])
def test_values_at_the_end_of_float32(path):
    top = np.finfo(np.float32).max
    rows = np.array([[top, top], [-top, top], [0, 1], [0, 2.4], [1e-40, 0]], np.float32)
    for centres in (rows.astype(float), np.array([[0, 1.0], [0, 3], [1, 0]])):
        memo = {}
        for moved in (centres, centres, centres[::-1]):
            with forced(path):
                labels = assign(rows, Centres(moved), totals=True, memo=memo).labels
            assert_array_equal(labels, squares_of(rows, moved).argmin(axis=1))


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="shape"):
        assign(normal(5, 3), Centres(normal(2, 4)))


@given(hard_cases())
def test_distances_equal_scipys(case):
    rows, centres, _ = case
    assert_allclose(distances(rows, centres, root=True), cdist(rows, centres), rtol=1e-12)


@given(hard_cases(), st.booleans())
def test_transform_is_near_scipys_and_the_least_as_near_as_can_be(case, single_centres):
    rows, centres, _ = case
    if single_centres and rows.dtype == np.float32:
        centres = centres.astype(np.float32).astype(float)
    found = to_all_centres(rows, Centres(centres), rows.dtype.type, root=True)
    expected, precision = cdist(rows, centres), np.finfo(rows.dtype)
    assert_allclose(found, expected, max(4 * precision.eps, 1e-13), precision.smallest_subnormal)
    if rows.dtype == np.float32:
        least = found[np.arange(len(rows)), squares_of(rows, centres).argmin(axis=1)]
        assert_array_equal(least, found.min(axis=1))
        assert_array_equal(least, expected.min(axis=1).astype(np.float32))


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1, 1e18, 1e30])
@pytest.mark.parametrize("columns", [32, 259, 20_000])
def test_transform_in_float32_keeps_its_digits(scale, columns):
    rows = ((normal(50, columns) + 100) * scale).astype(np.float32)
    found = to_all_centres(rows, Centres(rows[:40]), np.float32, root=True)
    assert_allclose(found, cdist(rows, rows[:40]), rtol=4e-7)


@given(st.integers(0, 1000), st.integers(1, 9), st.sampled_from([1, 3, 20]))
def test_greedy_seeds_equal_a_plain_version(seed, trials, columns):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(150, columns))
    # With equal weights, two candidates can tie, and rounding would choose between them.
    weights = rng.integers(3, size=150) * rng.uniform(0.5, 1, 150)
    draws, nearest, expected = rng.uniform(size=(12, trials)), np.full(150, np.inf), []
    for step, draw in enumerate(draws):
        running = np.cumsum(weights * (nearest if step else 1))
        picks = np.searchsorted(running, draw[: trials if step else 1] * running[-1], "right")
        after = np.minimum(nearest, cdist(rows[picks], rows, "sqeuclidean"))
        best = (after @ weights).argmin()
        nearest = after[best]
        expected.append(picks[best])
    assert_array_equal(greedy_seeds(rows, weights, draws), expected)


@pytest.mark.parametrize(("columns", "serve"), [(2, True), (40, False)])
def test_balls_serve_only_where_they_rule_out_enough(columns, serve):
    rows = unit_rows(normal(20_000, columns + 1).astype(np.float32))[0]
    centres = Centres(rows[:1100])
    found = assign(rows, centres, totals=True)
    assert (centres.layout(balls.Balls, None, np.float32).standing.rest == 0) == serve
    assert_array_equal(found.labels, cdist(rows[:], rows[:1100]).argmin(axis=1))


@NEEDS_BYTES
def test_bytes_are_tried_again_after_rows_that_they_failed():
    centres = Centres(blobs(1000, 40, 2, spread=300))
    with patch.object(nearest, "are_many", lambda *_, **__: True):
        assign(blobs(2000, 40, 2, spread=300), centres)
        standing = centres.layout(many.Coded).bytes
        assert standing.rest
        for _ in range(standing.rest):
            assign(normal(1, 40), centres)
    assert standing.is_due()


def test_nearest_others():
    points, among = normal(4000, 30), np.random.default_rng(0).permutation(4000)[:3500]
    apart = cdist(points, points) + np.diag(np.full(4000, np.inf))
    assert_array_equal(nearest.nearest_others(points, among)[0], apart[among].argmin(axis=1))


@given(st.integers(1020, 1300), st.integers(1, 20), st.sampled_from(["f4", "f8", "u1", ">f4"]))
def test_rows_from_columns(count, columns, stored):
    values = np.abs(20 * normal(columns, count + 5)).astype(stored).T[2:-3, ::-1]
    for dtype in map(np.dtype, ("f4", "f8")):
        assert_array_equal(by_rows(values, dtype), values.astype(dtype), strict=True)
        assert by_rows(values, dtype).flags.c_contiguous


def test_usable_rows():
    rows = np.array([[1, 2], [np.nan, 0], [0, -np.inf], [3e38, 0]])
    for dtype in (np.float32, np.float64):
        assert usable(rows[[0, 3]].astype(dtype)) is None
        assert_array_equal(usable(rows.astype(dtype)), [True, False, False, True])


def test_any_part_of_a_stream_can_be_made_alone():
    whole = uniforms(7, 0, 100_000)
    assert_array_equal(uniforms(7, 500, 20), whole[500:520])
    assert_allclose(np.histogram(whole, 10, (0, 1))[0], 10_000, rtol=0.04)
    assert abs(np.corrcoef(whole, uniforms(8, 0, 100_000))[0, 1]) < 0.01


@pytest.mark.parametrize("path", ["direct", *SCANNED, "floats", "sparse"])
@given(hard_cases(), st.sampled_from([0, 1e-3, 1, np.inf]))
def test_margins_are_lower_bounds(path, case, relative_threshold):
    rows, centres, _ = case
    given_rows = SparseRows(scipy.sparse.csr_array(rows)) if path == "sparse" else rows
    with forced(path):
        assignment = assign(given_rows, Centres(centres), gaps=True)
    threshold = relative_threshold * (np.abs(centres - centres[0]).max() or 1)
    scan = scan_margins(given_rows, Centres(centres), assignment, threshold)
    bounds = np.full(len(rows), scan.threshold)
    bounds[scan.indices] = scan.margins
    squares = np.pad(squares_of(rows, centres), [(0, 0), (0, 1)], constant_values=np.inf)
    nearest_two = np.sqrt(np.sort(squares)[:, :2])
    assert (nearest_two[:, 0] + bounds <= nearest_two[:, 1] * (1 + 1e-12)).all()
    assert (assignment.distances <= scan.squared_radii[assignment.labels]).all()
