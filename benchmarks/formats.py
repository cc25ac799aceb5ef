"""Reading each format, and the metrics other than Euclidean."""

from functools import partial

import numpy as np

from . import inputs
from .harness import OURS, contest, speed_up
from .kmeans import estimator, first_rows

ROWS, WIDTH = 4_000_000, 2000


def _table(X):
    import pyarrow as pa

    return pa.table({f"c{index}": column for index, column in enumerate(X.T)})


def _bands(X):
    return X.T.reshape(X.shape[1], -1, WIDTH)


def _write(kind, rows, path):
    import h5py
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq
    import rasterio
    import xarray as xr
    import zarr

    X = inputs.in_memory("tabular", rows)
    if kind == "parquet":
        pq.write_table(_table(X), path)
    elif kind == "vectors.parquet":
        vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
        pq.write_table(pa.table({"v": vectors}), path, row_group_size=rows // 2)
    elif kind == "csv":
        pyarrow.csv.write_csv(_table(X), path)
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file["x"] = X
    elif kind == "nc":
        xr.DataArray(_bands(X), dims=("band", "y", "x"), name="x_").to_netcdf(
            path, engine="h5netcdf"
        )
    elif kind == "bands.zarr":
        zarr.create_array(
            path, data=_bands(X), chunks=(1, 512, 512), dimension_names=("band", "y", "x")
        )
    elif kind == "tif":
        shape = dict(zip(("count", "height", "width"), _bands(X).shape, strict=True))
        options = {"tiled": True, "compress": "deflate", "transform": rasterio.Affine.scale(10)}
        with rasterio.open(path, "w", "GTiff", dtype=X.dtype, **shape, **options) as file:
            file.write(_bands(X))


def stored(kind, rows):
    if kind in ("npy", "zarr"):
        return inputs.workload("tabular", rows, f".{kind}")
    return inputs.kept(f"tabular-{rows}.{kind}", partial(_write, kind, rows))


def bare_read(kind, path, seed):
    import h5py
    import pyarrow.csv
    import pyarrow.parquet as pq
    import rasterio
    import xarray as xr
    import zarr

    readers = {
        "npy": np.load,
        "zarr": lambda path: zarr.open_array(path)[:],
        "parquet": pq.read_table,
        "csv": pyarrow.csv.read_csv,
        "h5": lambda path: h5py.File(path)["x"][:],
        "nc": lambda path: xr.load_dataarray(path, engine="h5netcdf"),
        "tif": lambda path: rasterio.open(path, num_threads="all_cpus").read(),
    }
    return lambda: len(readers[kind.split(".")[-1]](path))


def one_pass(source, seed):
    import daskcluster as dc

    model = dc.KMeans(2, random_state=0).fit(inputs.in_memory("tabular", 20_000))
    return lambda: model.score(source)


def one_pass_over_bands(X, seed):
    """Over values that lie column by column, as a bare read of rasters or Parquet leaves them."""
    import xarray as xr

    return one_pass(xr.DataArray(np.ascontiguousarray(_bands(X)), dims=("band", "y", "x")), seed)


def in_memory(contender, rows, path, seed):
    """The contender on as many rows in memory, or on a few while it warms up."""
    return contender(inputs.in_memory("tabular", rows if str(rows) in path.name else 20_000), seed)


def passes(settings):
    """A pass with k=2 over each format, beside a bare read and a pass in memory."""
    for kind in (
        "npy",
        "zarr",
        "parquet",
        "vectors.parquet",
        "csv",
        "h5",
        "nc",
        "bands.zarr",
        "tif",
    ):
        contenders = {
            OURS: one_pass,
            "bare read": partial(bare_read, kind),
            "in memory": partial(in_memory, one_pass, ROWS),
        }
        if kind in ("parquet", "nc", "bands.zarr", "tif"):
            contenders["in memory, by column"] = partial(in_memory, one_pass_over_bands, ROWS)
        load, warm_up = (partial(stored, kind, rows) for rows in (ROWS, 20_000))
        # Several calls, as a bare read's first is slowed by the fresh memory that it fills.
        title = f"A pass over {kind}"
        if results := contest(settings, title, load, contenders, calls=5, warm_up=warm_up):
            ours, read, *_, memory = (result.seconds for result in results.values())
            settings.expect(f"{kind}, against read plus pass", ours / (read + memory), most=1.3)


def default_fit(source, seed):
    import daskcluster as dc

    return lambda: {"passes": dc.KMeans(100, random_state=seed).fit(source).n_passes_}


def csv_fit(settings):
    """A default fit of 2 GB of CSV."""
    rows = 5_600_000
    contenders = {
        OURS: default_fit,
        "pyarrow's parse": partial(bare_read, "csv"),
        "fit in memory": partial(in_memory, default_fit, rows),
    }
    load, warm_up = (partial(stored, "csv", count) for count in (rows, 20_000))
    if results := contest(
        settings, "Default fit of 2 GB of CSV", load, contenders, warm_up=warm_up
    ):
        ours, parse, fit = (result.seconds for result in results.values())
        settings.expect(
            "CSV fit, against two parses plus the fit", ours / (2 * parse + fit), most=1
        )


def sparse_text():
    """200,000 rows of 50 values in 50,000 columns, from 100 topics over common and rare words."""
    import scipy.sparse

    rng, rows = np.random.default_rng(0), 200_000
    ranks = (50_000 ** rng.random((rows, 50))).astype(np.int32)
    topical = rng.random((rows, 50)) < 0.5
    columns = (ranks + topical * 500 * rng.integers(100, size=(rows, 1))) % 50_000
    parts = (
        rng.random(rows * 50, np.float32),
        columns.ravel().astype(np.int32),
        np.arange(rows + 1, dtype=np.int32) * 50,
    )
    matrix = scipy.sparse.csr_array(parts, (rows, 50_000))
    matrix.sum_duplicates()
    return matrix


def steps(library, k, X, seed, **parameters):
    start = first_rows(X, k, seed)
    start = start.toarray() if hasattr(start, "toarray") else start
    fit = estimator(
        library, "KMeans", k, X, seed, init=start, n_init=1, max_iter=20, tol=0, **parameters
    )
    return lambda: len(fit())


def metrics(settings):
    """Twenty Lloyd iterations under cosine, and on sparse rows."""
    for name, k in (("tabular", 100), ("embeddings", 1024)):
        contenders = {m: partial(steps, OURS, k, metric=m) for m in ("euclidean", "cosine")}
        if results := contest(
            settings, f"Cosine, {name}", partial(inputs.in_memory, name), contenders
        ):
            plain, cosine = (result.seconds for result in results.values())
            settings.expect(f"cosine against Euclidean, {name}", cosine / plain, most=1.2)
    contenders = {name: partial(steps, name, 100) for name in (OURS, "scikit-learn")}
    if results := contest(settings, "Sparse, 200,000 x 50,000", sparse_text, contenders):
        settings.expect("sparse, speed-up", speed_up(results), least=2)
