"""Skipped rows are counted apart, and the columns that cause them are named."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import daskcluster as dc

from .support import blobs

FRAME = pd.DataFrame(blobs(1000, 3, 5), columns=["age", "income", "notes"])
FRAME.loc[203:, "notes"] = np.nan
FRAME.loc[990:, "age"] = np.nan
FITS = {
    "kmeans": lambda X: dc.KMeans(5, missing="skip").fit(X),
    "standardized": lambda X: dc.KMeans(5, missing="skip", standardize=True).fit(X),
    "mahalanobis": lambda X: dc.KMeans(5, missing="skip", metric="mahalanobis").fit(X),
    "minibatch": lambda X: dc.MiniBatchKMeans(5, missing="skip").fit(X),
    "stream": lambda X: dc.MiniBatchKMeans(5, missing="skip").partial_fit(X),
    "tree": lambda X: dc.AgglomerativeClustering(5, missing="skip").fit(X),
    "choose_k": lambda X: dc.choose_k(X, [2, 3], missing="skip").best_model,
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_skipping_over_half_the_rows_warns_and_names_the_columns(fit):
    message = r"797 of 1,000 rows.*'notes' \(797 rows\), 'age' \(10 rows\)\."
    with pytest.warns(UserWarning, match=message) as caught:
        model = fit(FRAME)
    assert caught[0].filename == __file__
    assert (model.cluster_sizes_.sum(), model.n_skipped_) == (203, 797)


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_the_error_for_no_usable_row_names_the_columns(fit):
    frame = FRAME.copy()
    frame.loc[:202, "income"] = np.nan
    with pytest.raises(ValueError, match=r"'notes' \(797 rows\), 'income' \(203 rows\)"):
        fit(frame)


def test_declared_nodata_causes_no_warning():
    with warnings.catch_warnings(action="error"):
        model = dc.KMeans(5, missing="skip").fit(dc.read(FRAME.fillna(-9), nodata=-9))
    assert model.n_skipped_ == 797


@pytest.mark.filterwarnings("default:missing=")
def test_the_cli_counts_the_rows_that_it_used(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("x.parquet")
    _, output, errors = run("fit x.parquet -k 5 --missing skip --model m.npz")
    assert "5 clusters of 203 rows" in output
    assert "'notes' (797 rows)" in errors
    assert "with --exclude." in errors
    summary = json.loads(run("predict m.npz x.parquet --labels l.npy --json")[1])
    assert (summary["n_rows"], summary["n_skipped"]) == (203, 797)
