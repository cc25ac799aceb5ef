"""Cluster a store larger than the memory it may use: python examples/large_store.py FOLDER [GB]"""

import sys
from pathlib import Path

import dask
import dask.array as da

import daskcluster as dc

folder, gigabytes = Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 0.25
folder.mkdir()
rng, rows = da.random.default_rng(0), int(gigabytes * 1e9 / 128)
groups = rng.integers(10, size=(rows, 1), chunks=(100_000, 1))
X = rng.standard_normal((rows, 32), chunks=(100_000, 32), dtype="f4") + groups.astype("f4") * 2
X.to_zarr(folder / "events.zarr")

# Rows are only kept in memory if they fit in a quarter of this. These are read for every pass.
with dask.config.set({"daskcluster.memory-limit": gigabytes * 1e9 / 2}):
    model = dc.KMeans(10, verbose=1).fit(folder / "events.zarr")
    model.write_labels(folder / "events.zarr", folder / "labels.zarr")
print(f"{model.n_passes_} passes; sizes {model.cluster_sizes_}")
