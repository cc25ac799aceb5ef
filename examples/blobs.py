"""Four blobs, a scatter plot and a score: python examples/blobs.py FOLDER"""

import sys
from pathlib import Path

from sklearn.datasets import make_blobs

import daskcluster as dc

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
X, _ = make_blobs(
    100_000, centers=[(-1, -1), (0, 0), (1, 1), (2, 2)], cluster_std=0.25, random_state=0
)

model = dc.KMeans(4, random_state=0).fit(X)
print(f"Calinski-Harabasz: {dc.metrics.calinski_harabasz_score(X, model.labels_):,.0f}")
dc.plot.clusters(model, X).figure.savefig(folder / "blobs.png")
