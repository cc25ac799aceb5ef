"""KMeans against MiniBatchKMeans, which gives up a little cost for time."""

import time

from sklearn.datasets import make_blobs

import daskcluster as dc

X, _ = make_blobs(1_000_000, n_features=8, centers=30, cluster_std=4, random_state=0)

for model in (dc.KMeans(50, random_state=0), dc.MiniBatchKMeans(50, random_state=0)):
    model.fit(X[:1000])  # the first use loads the compiled kernels
    started = time.perf_counter()
    model.fit(X)
    seconds = time.perf_counter() - started
    print(f"{model.inertia_:.5g} in {seconds:.2f} s and {model.n_passes_} passes: {model}")
