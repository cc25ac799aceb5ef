"""Inputs that strain a nearest-centre filter, and the brute force that it must match."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from daskcluster.kernels import nearest
from daskcluster.kernels.nearest import balls, few, many


@contextmanager
def forced(path):
    with (
        patch.object(nearest, "are_many", lambda *_, **__: path.endswith(("floats", "bytes"))),
        patch.object(nearest, "are_crowded", lambda *_: path == "balls"),
        patch.object(nearest, "are_a_handful", lambda *_: path == "direct"),
        patch.object(balls, "_MOST_SCANNED", 99),
        patch.object(few, "leeways_pay", lambda *_: True),
        patch.object(few, "shorts_pay", lambda *_: path == "shorts"),
        patch.object(many, "HAS_INTEGER_PRODUCTS", path.endswith("bytes")),
        patch.object(many, "LEAST_COLUMNS", 0 if path.startswith("sketched") else 256),
        patch.object(many, "tour_pays", lambda n_rows, _: n_rows % 2 == 0),
        patch.object(many, "saving_for", lambda *_: 99.0),
        patch.object(many, "width_for", lambda *_: 32 * path.startswith("sketched")),
    ):
        yield


def assert_same(first, second):
    for ours, theirs in zip(first, second, strict=True):
        assert_array_equal(ours, theirs)


def squares_of(rows, centres):
    """Float64 squared distances, summed column by column."""
    apart = rows.astype(float)[:, None] - centres
    return np.cumsum(apart * apart, axis=2)[..., -1]


@st.composite
def hard_cases(draw, widths=(1, 2, 3, 4, 5, 7, 8, 9, 16, 33, 130), dtypes=(np.float32, np.float64)):
    """Rows and centres with ties, duplicates, offsets, outliers and wild scales."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, k = draw(st.integers(0, 300)), draw(st.integers(1, 150))
    columns = draw(st.sampled_from(widths))
    dtype = draw(st.sampled_from(dtypes))
    points = rng.normal(size=(rows + k, columns))
    if draw(st.booleans()):
        points = np.round(points)
    if draw(st.booleans()):
        points[rows:] = points[rows:][rng.integers(k, size=k)]
    if draw(st.booleans()):  # rows almost halfway between two centres
        pairs = points[rows:][rng.integers(k, size=(2, rows))]
        points[:rows] = pairs.mean(axis=0) + 10.0 ** draw(st.integers(-12, -4)) * points[:rows]
    if draw(st.booleans()):
        points *= 10.0 ** rng.integers(-5, 6, columns)
    if draw(st.booleans()):
        points[rng.integers(len(points), size=2)] *= 10.0 ** draw(st.integers(3, 15))
    points += draw(st.sampled_from([0, 1e4, 1e9]))
    points *= 10.0 ** draw(st.sampled_from([0, 0, -30, 14] + [-100, 70] * (dtype is np.float64)))
    return points[:rows].astype(dtype), points[rows:], rng.uniform(size=rows).round(1)


def assert_brute_force(found, rows, centres, weights):
    squares, k = squares_of(rows, centres), len(centres)
    labels = squares.argmin(axis=1)
    assert_array_equal(found.labels, labels)
    assert_allclose(found.distances, squares.min(axis=1), rtol=1e-13)
    apart = (rows - centres[labels]) * weights[:, None]
    sums = np.zeros(centres.shape)
    np.add.at(sums, labels, apart)
    assert_allclose(found.totals[:, :-3], sums, atol=1e-12 * np.abs(apart).max(initial=0))
    tallies = [np.bincount(labels, w, k) for w in (None, weights, weights * squares.min(axis=1))]
    assert_allclose(found.totals[:, -3:].T, tallies, rtol=1e-12)
