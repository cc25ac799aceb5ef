"""Topics from embeddings in Parquet, on workers: python examples/embeddings.py FOLDER [ROWS]"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import daskcluster as dc

WIDTH = 768


def make_data(folder, rows):
    """Vectors of any length round 100 topics. A few are null or zero, and one file has no rows."""
    rng, files = np.random.default_rng(0), max(4, rows // 100_000)
    topics = rng.standard_normal((100, WIDTH), "f4")
    (folder / "vectors").mkdir()
    for number, size in enumerate([rows // files] * files + [0]):
        vectors = topics[rng.integers(100, size=size)] + rng.standard_normal((size, WIDTH), "f4")
        vectors *= rng.uniform(0.5, 2, (size, 1))
        vectors[::997] = 0
        offsets = pa.array(np.arange(size + 1, dtype="i4") * WIDTH)
        is_null = pa.array(np.arange(size) % 1009 == 5)
        table = {
            "id": pa.array([f"doc-{number}-{row}" for row in range(size)], pa.string()),
            "text": pa.array(["never read"] * size, pa.string()),
            "embedding": pa.ListArray.from_arrays(
                offsets, vectors.astype("f2").ravel(), mask=is_null
            ),
        }
        pq.write_table(pa.table(table), folder / f"vectors/part-{number}.parquet")


def find_topics(folder, results, n_clusters=32):
    data = dc.read(folder / "vectors", columns="embedding", ids="id")
    model = dc.MiniBatchKMeans(n_clusters, metric="cosine", missing="skip", verbose=1)
    model.set_params(checkpoint=results / "checkpoint.npz").fit(data)  # run again, it resumes
    model.save(results / "topics.npz")
    model.write_labels(data, f"{results}/topics/", distances=True)
    model.nearest(data, 10).to_parquet(results / "typical.parquet")
    print(f"Sizes: {model.cluster_sizes_[:10]} ...; {model.n_skipped_} vectors are unusable")


if __name__ == "__main__":  # worker processes import this file
    folder = Path(sys.argv[1])
    folder.mkdir()
    make_data(folder, int(sys.argv[2]) if sys.argv[2:] else 20_000)
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        find_topics(folder, folder)
