"""Remove near-duplicate embeddings, comparing rows only within their cluster."""

import numpy as np

import daskcluster as dc

rng = np.random.default_rng(0)
originals = rng.normal(size=(50, 64))[rng.integers(50, size=20_000)] + rng.normal(size=(20_000, 64))
X = np.concatenate([originals, originals[:1000] + 0.02 * rng.normal(size=(1000, 64))])
X /= np.linalg.norm(X, axis=1, keepdims=True)

labels = dc.MiniBatchKMeans(50, metric="cosine", random_state=0).fit_predict(X)
keep = np.ones(len(X), bool)
for label in range(50):
    rows = np.flatnonzero(labels == label)
    like_an_earlier_row = np.tril(X[rows] @ X[rows].T, -1).max(axis=1) > 0.99
    keep[rows[like_an_earlier_row]] = False
print(f"{(~keep).sum()} of the 1000 copies are removed")
