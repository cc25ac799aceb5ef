import os
from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.data.passes import Blocks

from .support import CountingArray, assert_same_bits, blobs

X = blobs(9000, 3, 12, spread=2)
FITS = {
    "auto": partial(dc.KMeans, 9, n_init=2, standardize=True),
    "lloyd": partial(dc.KMeans, 9, n_init=2, algorithm="lloyd", max_iter=6),
    "medians": partial(dc.KMeans, 3, metric="manhattan", init=X[:3], max_iter=3),
    "minibatch": partial(dc.MiniBatchKMeans, 9, metric="cosine", max_no_improvement=30),
    "tree": partial(dc.AgglomerativeClustering, 9, n_leaves=40, metric="mahalanobis"),
}


@pytest.fixture(autouse=True)
def small_summaries(monkeypatch):
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 450)
    monkeypatch.setattr("daskcluster.algorithms.summary._MOST_BYTES", 100_000)


def interrupt(monkeypatch, model, data, after):
    """Fit, and lose the pass that follows `after` others. False if the fit ends first."""
    run, passes = Blocks._pass, []

    def counted(self, *given):
        totals = run(self, *given)
        passes.extend([given] * self.lazy)
        if len(passes) > after:
            raise KeyboardInterrupt
        return totals

    with monkeypatch.context() as patch:
        patch.setattr(Blocks, "_pass", counted)
        try:
            model.fit(data)
        except KeyboardInterrupt:
            return True
    return False


@pytest.mark.parametrize("make", FITS.values(), ids=FITS)
def test_a_fit_resumes_from_any_pass(tmp_path, monkeypatch, make):
    np.save(tmp_path / "x.npy", X)
    expected, after = make(random_state=3).fit(tmp_path / "x.npy"), 0
    while interrupt(
        monkeypatch,
        make(random_state=3, checkpoint=tmp_path / f"{after}"),
        tmp_path / "x.npy",
        after,
    ):
        resumed = make(random_state=3, checkpoint=tmp_path / f"{after}").fit(tmp_path / "x.npy")
        assert_same_bits(resumed, expected)
        assert resumed.n_passes_ == expected.n_passes_
        after += 1
    assert after > 3


def test_work_is_not_done_again_and_the_seed_is_reused(tmp_path, monkeypatch):
    counting = CountingArray(X, 20)
    data = dc.read(counting.array, cache=False)
    make = partial(dc.KMeans, 9, algorithm="lloyd", tol=0, max_iter=12)
    assert interrupt(monkeypatch, make(checkpoint=tmp_path / "c"), data, after=15)
    counting.loads[:] = 0
    resumed = make(checkpoint=tmp_path / "c").fit(data)
    assert counting.loads[5] == resumed.n_passes_ - 14
    assert_same_bits(resumed, make(random_state=resumed.seed_).fit(data))


def test_sparse_rows_in_a_checkpoint(tmp_path, monkeypatch):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.csr_array(X * (X > 0)))
    make = partial(dc.KMeans, 5, algorithm="lloyd", random_state=0)
    assert interrupt(monkeypatch, make(checkpoint=tmp_path / "c"), tmp_path / "x.npz", after=4)
    assert_same_bits(
        make(checkpoint=tmp_path / "c").fit(tmp_path / "x.npz"), make().fit(tmp_path / "x.npz")
    )


def test_another_fits_checkpoint_is_refused(tmp_path):
    make = partial(dc.KMeans, checkpoint=tmp_path / "c", random_state=0)
    make(4).fit(X)
    before, changed = (tmp_path / "c").read_bytes(), X.copy()
    changed[-1, 0] += 1
    for model, data, difference in [
        (make(5), X, "n_clusters"),
        (make(4, random_state=1), X, "random_state"),
        (dc.MiniBatchKMeans(4, checkpoint=tmp_path / "c"), X, "the estimator"),
        (make(4), da.from_array(X, 200), "the layout"),
        (make(4), dc.read(X, nodata=0), "how the data is read"),
        (make(4), changed, "the first or last rows"),
    ]:
        with pytest.raises(ValueError, match=f"differs in {difference}"):
            model.fit(data)
    assert (tmp_path / "c").read_bytes() == before
    assert_same_bits(make(4, verbose=1).fit(X), dc.KMeans(4, random_state=0).fit(X))


def test_a_touched_file_is_refused(tmp_path):
    da.from_array(X, 1000).to_zarr(tmp_path / "x.zarr")
    model = dc.KMeans(3, checkpoint=tmp_path / "c").fit(tmp_path / "x.zarr")
    os.utime(tmp_path / "x.zarr/c/4/0", (1, 1))
    with pytest.raises(ValueError, match="sizes or times"):
        model.fit(tmp_path / "x.zarr")


def test_other_files_are_never_taken_for_checkpoints(tmp_path):
    dc.KMeans(3).fit(X).save(tmp_path / "model.npz")
    (tmp_path / "notes").write_text("mine")
    for name in ("model.npz", "notes"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(ValueError, match="not a daskcluster checkpoint"):
            dc.KMeans(3, checkpoint=tmp_path / name).fit(X)
        assert (tmp_path / name).read_bytes() == before


def test_a_checkpoint_on_s3(s3, monkeypatch):
    data = dc.read(da.from_array(X, 500), storage_options=s3)
    make = partial(dc.KMeans, 4, checkpoint="s3://bucket/checkpoints/c")
    assert interrupt(monkeypatch, make(), data, after=2)
    resumed = make().fit(data)
    assert_array_equal(
        resumed.cluster_centers_,
        dc.KMeans(4, random_state=resumed.seed_).fit(data).cluster_centers_,
    )
