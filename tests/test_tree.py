import json
import pickle

import dask
import dask.array as da
import matplotlib
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster import AgglomerativeClustering as Tree

from .support import B, CountingArray, assert_same_bits, blobs, column, normal

matplotlib.use("agg")


def by_first_row(labels):
    return pd.factorize(np.asarray(labels))[0]


def assert_exact_figures(model, X, weights=None):
    labels, weights = np.asarray(model.labels_), np.ones(len(X)) if weights is None else weights
    means = np.array(
        [np.average(X[labels == c], 0, weights[labels == c]) for c in range(model.n_clusters_)]
    )
    assert_array_equal(labels, by_first_row(labels))
    assert_array_equal(model.cluster_sizes_, np.bincount(labels))
    assert_allclose(model.cluster_weights_, np.bincount(labels, weights))
    assert_allclose(model.cluster_centers_, means, atol=1e-9)
    squares = weights * np.square(X - means[labels]).sum(axis=1)
    assert_allclose(model.cluster_inertia_, np.bincount(labels, squares), atol=1e-9)


@pytest.mark.parametrize("linkage", ["ward", "average", "complete", "single"])
def test_agrees_with_scikit_learn(linkage):
    X = blobs(400, 3, 6)
    for options in ({"n_clusters": 5}, {"n_clusters": None, "distance_threshold": 2.5}):
        ours = Tree(linkage=linkage, **options).fit(X)
        theirs = sklearn.cluster.AgglomerativeClustering(
            linkage=linkage, compute_distances=True, **options
        )
        assert_array_equal(ours.labels_, by_first_row(theirs.fit_predict(X)))
        assert_allclose(ours.distances_, theirs.distances_)
        assert (ours.exact_, ours.n_leaves_, ours.n_clusters_) == (True, 400, theirs.n_clusters_)
        assert_array_equal(ours.predict(X), ours.labels_)
        assert_exact_figures(ours, X)


def test_a_merge_at_the_threshold_is_not_made():
    assert Tree(None, distance_threshold=2, linkage="single").fit(column(0, 1, 3)).n_clusters_ == 2


@pytest.mark.parametrize(
    ("X", "linkage"),
    [(column(*range(8)), "single"), (np.array([[0, 0], [2, 0], [1, 1.8]]), "centroid")],
)
def test_c31_exactly_k_nested_groups(X, linkage):
    tree, coarser = Tree(linkage=linkage).fit(X), np.zeros(len(X))
    for k in range(1, len(X) + 1):
        labels = tree.cut(k).labels_
        assert len(set(labels)) == len(set(zip(labels, coarser, strict=True))) == k
        coarser = labels
    for wrong, message in [(0, "at least 1"), (len(X) + 1, "fewer"), (2.0, 'criterion="distance"')]:
        with pytest.raises(ValueError, match=message):
            tree.cut(wrong)
    assert tree.n_clusters_ == 2


@pytest.mark.parametrize("form", [np.asarray, da.from_array])
def test_an_exact_cut_may_part_equal_rows(form):
    assert np.asarray(Tree(4).fit(form(column(5, 5, 5, 9))).labels_).tolist() == [0, 1, 2, 3]


def test_scipys_criteria():
    tree = Tree(linkage="average").fit(blobs(200, 2, 5))
    Z = tree.linkage_matrix_
    monocrit = hierarchy.maxRstat(Z, hierarchy.inconsistent(Z), 3)
    for t, criterion, options in [
        (1.15, "inconsistent", {}),
        (1.5, "inconsistent", {"depth": 4}),
        (1.4, "inconsistent", {"R": hierarchy.inconsistent(Z, 3)}),
        (2.0, "distance", {}),
        (7, "maxclust", {}),
        (1.1, "monocrit", {"monocrit": monocrit}),
        (9, "maxclust_monocrit", {"monocrit": monocrit}),
    ]:
        expected = hierarchy.fcluster(Z, t, criterion, **options)
        assert_array_equal(tree.cut(t, criterion, **options).labels_, by_first_row(expected))
    with pytest.raises(ValueError, match="monocrit"):
        tree.cut(1, "monocrit")


def test_c32_summary():
    X = np.tile(B, (1000, 1)) + 0.1 * normal(300_000, 2)
    tree = Tree(3, n_leaves=200, random_state=0).fit(X)
    assert (tree.exact_, tree.n_leaves_) == (False, 200)
    assert_array_equal(tree.labels_, np.tile(np.repeat([0, 1, 2], 100), 1000))
    assert tree.leaf_weights_.sum() == tree.node_weights_[-1] == 300_000
    assert tree.predict([[99, 1]]) == tree.predict([[100, 0]])
    assert hierarchy.is_valid_linkage(tree.linkage_matrix_)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "canberra"])
def test_every_cut_of_a_summary_is_exact_and_reads_nothing(metric):
    X, weights = blobs(30_000, 4, 8), np.random.default_rng(0).integers(3, size=30_000) * 0.7
    counting = CountingArray(X, 5)
    tree = Tree(linkage="average", metric=metric, n_leaves=100, random_state=0)
    tree.fit(dc.read(counting.array, cache=False), sample_weight=weights)
    cuts = [tree.cut(k) for k in (1, 8, 60)]
    assert counting.loads.max() == tree.n_passes_ <= 3
    nearest = cdist(X, tree.leaf_centers_, metric.replace("manhattan", "cityblock")).argmin(axis=1)
    for model in cuts:
        assert_array_equal(model.labels_, model.leaf_labels_[nearest])
        assert_exact_figures(model, X, weights)


def test_a_rasters_groups_are_numbered_in_its_own_order():
    cells = np.zeros((8, 8, 1))
    cells[1, 0], cells[[0, 3], [7, 0]] = 10, 20  # the first 20 lies in the second tile
    data = dc.read(da.from_array(cells, (4, 4, 1)), feature_dim=2)
    tree = Tree(3, n_leaves=3, random_state=0).fit(data)
    assert sorted(tree.leaf_rows_) == [0, 7, 8]
    assert_array_equal(tree.cluster_centers_, column(0, 20, 10))


def test_wards_heights_are_the_rises_in_cost():
    tree = Tree(n_leaves=50, random_state=0).fit(blobs(5000, 3, 4))
    costs = [tree.cut(k).inertia_ for k in range(50, 0, -1)]
    assert_allclose(np.diff(costs), tree.distances_**2 / 2, rtol=1e-7)


def test_binary_leaves_are_rows():
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=20_000)
    X = (np.arange(40) // 10 == groups[:, None]) & (rng.random((20_000, 40)) < 0.8)
    tree = Tree(4, linkage="average", metric="binary", n_leaves=100, random_state=0).fit(X)
    assert set(tree.leaf_centers_.ravel()) == {0, 1}
    assert_array_equal(tree.labels_, by_first_row(groups))


def test_cosine_and_standardized_summaries():
    X = blobs(20_000, 5, 3, spread=20)
    lengths = np.random.default_rng(0).lognormal(size=(20_000, 1))
    tree = Tree(3, linkage="average", metric="cosine", n_leaves=60, random_state=0).fit(X * lengths)
    own = cdist(X, tree.cluster_centers_, "cosine")[np.arange(20_000), tree.labels_]
    assert_allclose(tree.cluster_inertia_, np.bincount(tree.labels_, own))
    scaled = Tree(3, standardize=True, n_leaves=60, random_state=0).fit(X * [1e6, 1, 1, 1, 1e-6])
    assert_array_equal(scaled.labels_, tree.labels_)


def test_small_distant_groups_keep_leaves():
    rare = np.repeat([[60, 0], [0, 1e4], [-1e8, 0]], 2, axis=0)
    X = np.concatenate([normal(500_000, 2), rare])
    for seed in range(3):
        tree = Tree(4, linkage="single", n_leaves=64, random_state=seed).fit(X)
        assert tree.cluster_sizes_.tolist() == [500_000, 2, 2, 2]


def test_single_linkage_parts_two_moons():
    X, y = make_moons(200_000, noise=0.04, random_state=0)
    assert_array_equal(Tree(2, linkage="single", random_state=0).fit_predict(X), by_first_row(y))


def test_birch1(public):
    labels = Tree(100, random_state=0).fit_predict(public("birch1"))
    assert adjusted_rand_score(public("birch1", "y"), labels) >= 0.809


def test_auto_is_exact_up_to_20000_usable_rows():
    X = normal(20_001, 1)
    assert Tree().fit(X).n_leaves_ == 2048
    assert Tree(600, linkage="single").fit(X).n_leaves_ == 2400
    padded = np.concatenate([X[1:], np.full((200_000, 1), np.nan)])
    tree = Tree(linkage="single", missing="skip").fit(padded)
    assert (tree.exact_, tree.n_leaves_, tree.n_skipped_) == (True, 20_000, 200_000)
    assert_array_equal(tree.labels_[20_000:], -1)


def test_rows_without_weight_are_labelled_but_are_no_leaves():
    tree = Tree(2).fit(column(0, 1, 900, 10, 11), sample_weight=[1, 1, 0, 1, 1])
    assert (tree.n_leaves_, tree.labels_.tolist()) == (4, [0, 0, 1, 1, 1])
    assert (tree.cluster_sizes_.tolist(), tree.inertia_) == ([2, 3], 1)


def test_cuts_that_a_summary_cannot_make():
    tree = Tree(linkage="average", n_leaves=20, random_state=0).fit(normal(5000, 2))
    for t, criterion in [(21, "n_clusters"), (0.01, "distance")]:
        with pytest.raises(ValueError, match="more n_leaves"):
            tree.cut(t, criterion)
    assert tree.cut(2.0, "distance").n_clusters_ > 1


def test_a_linkage_too_large_is_refused_before_any_read():
    counting = CountingArray(np.zeros((900_000, 1)), 3)
    with pytest.raises(ValueError, match=r"800,000 leaves needs 2,560.* GB, and the limit is"):
        Tree(linkage="average", n_leaves=800_000).fit(counting.array)
    assert not counting.loads.any()


def test_precomputed(tmp_path):
    X = blobs(60, 2, 3)
    expected = Tree(3, linkage="average").fit(X)
    np.save(tmp_path / "d.npy", pdist(X))
    for distances in (pdist(X), squareform(pdist(X)), tmp_path / "d.npy"):
        tree = Tree(3, linkage="average", metric="precomputed").fit(distances)
        assert_array_equal(tree.labels_, expected.labels_)
    tree.save(tmp_path / "t.npz")
    assert_array_equal(
        dc.load(tmp_path / "t.npz").predict(cdist(X + 0.1, X)), expected.predict(X + 0.1)
    )


def test_same_bits_on_a_cluster(monkeypatch, two_workers):
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 1000)
    X = da.from_array(blobs(40_000, 3, 9), (1000, 3))
    local = Tree(9, n_leaves=80, standardize=True, random_state=1).fit(X)
    with dask.config.set(scheduler=two_workers):
        remote = Tree(9, n_leaves=80, standardize=True, random_state=1).fit(X)
    assert_same_bits(local, remote)
    assert_array_equal(local.linkage_matrix_, remote.linkage_matrix_)


@pytest.mark.parametrize("n_leaves", ["auto", 40])
def test_saved_trees_cut_again_and_write_nested_columns(tmp_path, n_leaves):
    X = blobs(900, 3, 8)
    tree = Tree(3, n_leaves=n_leaves, standardize=True, random_state=0).fit(X)
    tree.save(tmp_path / "t.npz")
    loaded = dc.load(tmp_path / "t.npz")
    assert_same_bits(loaded.cut(8), tree.cut(8))
    assert_array_equal(pickle.loads(pickle.dumps(tree)).cut(8).labels_, tree.cut(8).labels_)
    counting = CountingArray(X, 3)
    loaded.write_labels(counting.array, tmp_path / "l.parquet", cuts=[2, 8])
    written = pd.read_parquet(tmp_path / "l.parquet")
    assert (list(written), counting.loads.max()) == (["row", "label_2", "label_8"], 1)
    assert_array_equal(written.label_8, tree.cut(8).labels_)
    loaded.write_labels(X, tmp_path / "d.npy", distances=True)
    assert_allclose(np.square(np.load(tmp_path / "d.npy")["distance"]).sum(), tree.inertia_)


def test_dendrogram_of_a_few_rows():
    frame = pd.DataFrame({"v": [1, 2, 6, 8, 11]}, index=["a", "b", "c", "d", "$e$"])
    tree = Tree(2, linkage="complete").fit(frame)
    ax = dc.plot.dendrogram(tree)
    drawn = hierarchy.dendrogram(tree.linkage_matrix_, no_plot=True, labels=[*"abcd", r"\$e\$"])
    assert [label.get_text() for label in ax.get_xticklabels()] == drawn["ivl"]
    assert [(round(box.get_width()), box.get_height()) for box in ax.patches] == [
        (2, 7.5),
        (3, 7.5),
    ]
    assert "exact" in ax.get_title()


def test_dendrogram_of_many_rows():
    ax = dc.plot.dendrogram(Tree(7, n_leaves=300, linkage="single").fit(normal(9000, 2)))
    counts = [int(label.get_text()[1:-1].replace(",", "")) for label in ax.get_xticklabels()]
    assert (len(counts), sum(counts), len(ax.patches)) == (60, 9000, 7)
    assert "summary" in ax.get_title()


def test_tree_and_cut_commands(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = blobs(300, 2, 6)
    np.save("x.npy", X)
    code, out, _ = run("tree x.npy -k 3 --linkage average --model t.npz --dendrogram t.svg")
    assert (code, "average linkage, exact" in out) == (0, True)
    assert "<svg" in (tmp_path / "t.svg").read_text()
    expected = Tree(linkage="average").fit(X)
    facts = json.loads(run("cut t.npz -t 2.5 --json --model c.npz")[1])
    assert facts["cluster_sizes"] == expected.cut(2.5, "distance").cluster_sizes_.tolist()
    assert dc.load("c.npz").n_clusters_ == facts["n_clusters"]
    assert run("cut t.npz x.npy --cuts 2,6 --labels l.csv")[0] == 0
    assert_array_equal(pd.read_csv("l.csv").label_6, expected.cut(6).labels_)
    assert "a summary in 50 leaves" in run("tree x.npy --n-leaves 50")[1]
    assert "Ask for fewer" in run("cut t.npz -k 301")[2]
