"""From a CSV of customers to a Ward tree: python examples/customers.py FOLDER [ROWS]"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.cluster.hierarchy import dendrogram

import daskcluster as dc


def make_data(folder, rows):
    """Forty segments, and one customer in a thousand who is like none of them."""
    rng = np.random.default_rng(0)
    segments = 2 * rng.normal(size=(40, 25))
    with (folder / "customers.csv").open("wb") as file:
        for start in range(0, rows, 500_000):
            numbers = np.arange(start, min(start + 500_000, rows))
            values = segments[rng.integers(40, size=len(numbers))]
            values[numbers % 1000 == 0] = 15
            values = (values + rng.normal(size=values.shape)).round(4)
            table = {"customer": numbers, "households": rng.integers(1, 5, len(numbers))}
            table |= {f"spend_{index}": column for index, column in enumerate(values.T)}
            pyarrow.csv.write_csv(
                pa.table(table), file, pyarrow.csv.WriteOptions(include_header=not start)
            )


def segment(folder, results):
    data = dc.read(folder / "customers.csv", ids="customer", weights="households")
    tree = dc.AgglomerativeClustering(20, n_leaves=2000, random_state=0).fit(data)
    tree.save(results / "tree.npz")

    top = dendrogram(tree.linkage_matrix_, p=5, truncate_mode="lastp", no_plot=True)
    print("Households under the top branches:", tree.node_weights_[top["leaves"]])
    for k in (8, 20, 50):  # no data is read
        cut = tree.cut(k)
        print(f"{k} groups: sum of squares {cut.inertia_:.4g}, smallest {cut.cluster_sizes_.min()}")

    later = dc.load(results / "tree.npz")
    later.write_labels(folder / "customers.csv", results / "segments.parquet", cuts=[8, 20, 50])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    make_data(folder, int(sys.argv[2]) if sys.argv[2:] else 30_000)
    segment(folder, folder)
