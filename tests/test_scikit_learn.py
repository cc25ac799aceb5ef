import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskcluster as dc

from .support import B, assert_b_labels


def random_by_nature(estimator):
    reason = "seeding draws differently from weighted and repeated rows, as in scikit-learn"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [dc.KMeans(), dc.KMeans(algorithm="lloyd"), dc.MiniBatchKMeans(), dc.AgglomerativeClustering()],
    expected_failed_checks=random_by_nature,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_and_clone():
    pipeline = make_pipeline(StandardScaler(), dc.KMeans(3, random_state=0))
    assert_b_labels(clone(pipeline).fit_predict(B))
    frame = pipeline.set_output(transform="pandas").fit_transform(
        pd.DataFrame(B, columns=["x", "y"])
    )
    assert list(frame) == ["kmeans0", "kmeans1", "kmeans2"]


def test_grid_search():
    search = GridSearchCV(dc.KMeans(random_state=0), {"n_clusters": [1, 3]}, cv=2)
    assert search.fit(np.random.default_rng(0).permutation(B)).best_params_ == {"n_clusters": 3}


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (dc.KMeans, "n_clusters", 2.5),
        (dc.KMeans, "init", "best"),
        (dc.KMeans, "n_init", 0),
        (dc.KMeans, "max_iter", 0),
        (dc.KMeans, "tol", np.nan),
        (dc.KMeans, "algorithm", "fast"),
        (dc.KMeans, "missing", "drop"),
        (dc.KMeans, "copy_x", "yes"),
        (dc.KMeans, "random_state", -1),
        (dc.KMeans, "verbose", "loud"),
        (dc.MiniBatchKMeans, "batch_size", 0),
        (dc.MiniBatchKMeans, "max_no_improvement", -1),
        (dc.MiniBatchKMeans, "reassignment_ratio", -1),
    ],
)
def test_wrong_parameters_are_named(kind, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        kind(**{name: value}).fit(B)


def test_wrong_initial_centres():
    with pytest.raises(ValueError, match=r"shape \(2, 2\).*n_clusters=3"):
        dc.KMeans(3, init=B[:2]).fit(B)
    with pytest.raises(ValueError, match="NaN"):
        dc.KMeans(1, init=[[np.nan, 0]]).fit(B)


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering])
def test_loaded_models_are_estimators_too(kind, tmp_path):
    kind(3).fit(B).save(tmp_path / "m.npz")
    loaded = dc.load(tmp_path / "m.npz")
    assert type(loaded) is kind
    assert_b_labels(clone(loaded).fit_predict(B))


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering])
def test_a_shell_can_list_the_attributes(kind, tmp_path):
    kind(3).fit(B).save(tmp_path / "m.npz")
    models = kind(3), kind(3).fit(B), dc.load(tmp_path / "m.npz")
    assert [("labels_" in dir(each), "inertia_" in dir(each)) for each in models] == [
        (False, False),
        (True, True),
        (False, True),
    ]


@pytest.mark.parametrize("method", ["fit", "fit_predict"])
@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])
def test_a_warning_points_at_the_callers_line(kind, method):
    with pytest.warns(ConvergenceWarning, match="distinct") as caught:
        getattr(kind(3), method)(np.zeros((9, 2)))
    assert [warning.filename for warning in caught] == [__file__]


def test_importing_leaves_the_collector_as_it_was():
    for before in ("gc.enable()", "gc.disable()", "gc.freeze()"):
        state = "(gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 1000)"
        program = (
            f"import gc; {before}; s = {state}; from daskcluster import read; exit(s != {state})"
        )
        assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
