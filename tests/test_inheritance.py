"""The estimators spare the import of scikit-learn until it is needed, and behave the same."""

import pickle
import subprocess
import sys

import pytest

import daskcluster as dc

from .support import B

START = """
import pickle, sys
import numpy as np
from daskcluster import AgglomerativeClustering, KMeans, MiniBatchKMeans, load
X = np.random.default_rng(0).normal(size=(50, 2))
models = [kind(3, random_state=0) for kind in (KMeans, MiniBatchKMeans, AgglomerativeClustering)]
"""
DESCRIBE = """
from sklearn import clone, config_context
with config_context(enable_metadata_routing=True, transform_output="pandas"):
    for model in models:
        print(model, type(model).__mro__, dir(model), model.__sklearn_tags__())
        print(clone(model).set_fit_request(sample_weight=True).get_metadata_routing())
    print(list(models[0].fit(X).transform(X)))
"""
SUBCLASS = """
class Mine(KMeans):
    def transform(self, X):
        return np.asarray(super().transform(X))
    def get_params(self, deep=True):
        print("asked")
        return super().get_params(deep)
print(Mine(3).get_params(), list(Mine(3).set_output(transform="pandas").fit_transform(X)))
"""


def printed_by(*parts):
    command = [sys.executable, "-c", "\n".join(parts)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_clustering_needs_no_scikit_learn(tmp_path):
    work = f"""
for model in models:
    model.fit(X).save({str(tmp_path / "m.npz")!r}, overwrite=True)
    load({str(tmp_path / "m.npz")!r}).predict(X)
models[2].cut(2)
print("sklearn" in sys.modules)
"""
    assert printed_by(START, work) == "False\n"


@pytest.mark.parametrize(
    "first_use",
    [
        "from sklearn.base import ClusterMixin; print(isinstance(models[0], ClusterMixin))",
        pytest.param(
            "print(MiniBatchKMeans.set_partial_fit_request.__doc__, models[0])",
            marks=pytest.mark.slow,
        ),
        pytest.param("print(models[0].__sklearn_tags__())", marks=pytest.mark.slow),
        pytest.param("help(AgglomerativeClustering); help(models[1])", marks=pytest.mark.slow),
        SUBCLASS,
    ],
    ids=["import", "class attribute", "tags", "help", "subclass"],
)
def test_the_order_of_imports_changes_nothing(first_use):
    program = START, first_use, DESCRIBE
    assert printed_by(*program) == printed_by("import sklearn", *program)


def test_the_same_methods_are_listed_before_the_import():
    names = "print([[n for n in dir(type(model)) if n[0] != '_'] for model in models[1:]])"
    before, after = printed_by(START, names, "import sklearn", names).splitlines()
    assert before == after


def test_threads_can_ask_at_once():
    use = """
from concurrent.futures import ThreadPoolExecutor
print(*ThreadPoolExecutor(3).map(repr, models))
"""
    assert printed_by(START, use).count("(n_clusters=3, random_state=0)") == 3


def test_a_pickle_keeps_its_choice_of_output():
    stored = pickle.dumps(dc.KMeans(3).set_output(transform="pandas").fit(B))
    use = f"print(list(pickle.loads({stored!r}).transform(X)))"
    assert printed_by(START, use) == "['kmeans0', 'kmeans1', 'kmeans2']\n"
