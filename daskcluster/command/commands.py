"""The commands. Options that are not named here carry the names of Python's parameters."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..importing import uncollected
from . import options, summary
from .certificates import ROLES, make_certificates
from .options import COUNT, count_or_auto

if TYPE_CHECKING:
    from .invocation import Invocation


def _invocation(data: Sequence[str], given: dict[str, Any]) -> "Invocation":
    with uncollected():
        from .invocation import Invocation
    gc.freeze()
    gc.set_threshold(50_000)  # readers and kernels have more to import
    return Invocation(data, given)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="daskcluster")
def commands() -> None:
    """Cluster data larger than memory, on this machine or a Dask cluster.

    DATA is a file, folder, pattern or URL, or several: Parquet, CSV, Zarr, NumPy, HDF5, NetCDF,
    GeoTIFF or a picture.
    """


@commands.command()
@options.data
@click.option("-k", "--n-clusters", type=COUNT, required=True, help="The number of clusters.")
@options.save
@options.writing
@click.option("--metric", help="euclidean (the default), cosine, mahalanobis or manhattan.")
@click.option("--init", help="k-means|| (the default), k-means++, random, or a .npy of centres.")
@click.option("--n-init", type=count_or_auto, metavar="N", help="Restarts; the cheapest wins.")
@click.option("--max-iter", type=COUNT, help="The most iterations.")
@click.option("--tol", type=float, help="The shift of the centres at which to stop.")
@click.option("--algorithm", help="auto (the default) needs few passes; lloyd takes Lloyd's steps.")
@click.option("--minibatch", is_flag=True, help="Use MiniBatchKMeans: three reads at most.")
@click.option("--batch-size", type=count_or_auto, metavar="N", help="Mini-batch: rows in a step.")
@click.option("--max-no-improvement", type=int, help="Mini-batch: idle steps before stopping.")
@click.option("--reassignment-ratio", type=float, help="Mini-batch: when a centre is starved.")
@click.option(
    "--compute-labels/--no-compute-labels",
    default=None,
    help="Mini-batch: whether to end with a read for sizes and inertia. --labels needs none.",
)
@options.report
@options.checkpoint
@options.fitting
@options.reading
@options.running
@options.as_json
def fit(data: Sequence[str], minibatch: bool, **given: Any) -> None:
    """Find K-Means clusters in DATA."""
    if given["report"] and given["compute_labels"] is False:
        raise click.UsageError("--report shows the sizes that --no-compute-labels leaves out.")
    run = _invocation(data, given)
    if run.parameters.get("init", "").lower().endswith(".npy"):
        centres = run.array(run.parameters["init"])
        run.parameters["init"] = centres.source.read_all().reshape(centres.shape)
    run.fit("MiniBatchKMeans" if minibatch else "KMeans")


@commands.command()
@options.model
@options.data
@options.writing
@options.reading
@options.running
@options.as_json
def predict(model_path: str, data: Sequence[str], **given: Any) -> None:
    """Label the rows of DATA with a saved MODEL."""
    if not given["labels"]:
        raise click.UsageError("Missing option '--labels'.")
    run = _invocation(data, given)
    model = run.load(model_path)
    rows = run.read(model)
    run.check_outputs(rows)
    with run.running():
        counts = run.write(model, rows).tolist()
    summary.show_labelling(counts[:-1], counts[-1], run.as_json, **run.facts())


@commands.command()
@options.data
@click.option("-k", "--n-clusters", type=COUNT, help="Where to cut the tree. Default: 2.")
@click.option("--distance-threshold", type=float, help="Cut below this height instead.")
@options.save
@options.writing
@options.tree_outputs
@click.option("--linkage", help="ward (the default), single, complete, average and others.")
@click.option("--metric", help="euclidean (the default), cosine, manhattan, binary and others.")
@click.option("--p", type=float, help="The exponent of --metric minkowski.")
@click.option(
    "--n-leaves", type=count_or_auto, metavar="N", help="More rows than this are summed up."
)
@options.report
@options.checkpoint
@options.fitting
@options.reading
@options.running
@options.as_json
def tree(data: Sequence[str], **given: Any) -> None:
    """Build a hierarchy of clusters from DATA."""
    run = _invocation(data, given)
    by_height = given["distance_threshold"] is not None
    run.parameters.setdefault("n_clusters", None if by_height else max(given["cuts"] or [2]))
    run.fit("AgglomerativeClustering")


@commands.command()
@options.model
@click.argument("data", nargs=-1)
@click.option("-k", "--n-clusters", type=COUNT, help="Cut into exactly this many groups.")
@click.option("-t", "--threshold", type=float, help="Cut at this value of --criterion.")
@click.option(
    "--criterion",
    type=click.Choice(["distance", "inconsistent", "maxclust", "monocrit", "maxclust_monocrit"]),
    help="As in SciPy's fcluster. Default: distance.",
)
@click.option("--depth", type=COUNT, help="The depth of the inconsistent criterion.")
@click.option("--monocrit", metavar="PATH", help="A .npy of one value for each merge.")
@options.save
@options.writing
@options.tree_outputs
@options.reading
@options.running
@options.as_json
def cut(model_path: str, data: Sequence[str], **given: Any) -> None:
    """Cut a saved tree, MODEL, somewhere else. DATA is only read to write --labels."""
    k, t, criterion = (given.pop(name) for name in ("n_clusters", "threshold", "criterion"))
    if (k is not None) + (t is not None) != 1 and not (given["cuts"] and k is t is None):
        raise click.UsageError("Give one of -k and --threshold, or --cuts.")
    run = _invocation(data, given)
    model = run.load_tree(model_path)
    if "monocrit" in run.parameters:
        run.parameters["monocrit"] = run.array(run.parameters["monocrit"]).source.read_all()
    if t is None:
        model = model.cut(k or max(given["cuts"]), criterion or "n_clusters", **run.parameters)
    else:
        is_count = "maxclust" in (criterion or "") and t.is_integer()
        model = model.cut(int(t) if is_count else t, criterion or "distance", **run.parameters)
    rows = run.read(model) if data else None
    run.check_outputs(rows)
    with run.running():
        run.write(model, rows)
    summary.show(model, run.as_json, **run.facts())


@commands.command("choose-k")
@options.data
@click.option(
    "-k",
    "--ks",
    type=options.ranges,
    required=True,
    metavar="2-30",
    help="The candidates: numbers and ranges, with commas.",
)
@options.save
@options.writing
@options.report
@click.option("--metric", help="euclidean (the default), cosine or mahalanobis.")
@options.fitting
@options.reading
@options.running
@options.as_json
def choose_k(data: Sequence[str], **given: Any) -> None:
    """Compare numbers of clusters for DATA. --model and --labels are those of the best."""
    _invocation(data, given).choose_k()


@commands.command()
@options.model
@options.data
@click.option("-n", type=COUNT, default=10, show_default=True, help="Rows for each cluster.")
@click.option("--farthest", is_flag=True, help="List the least typical rows instead.")
@click.option("--out", metavar="PATH", help="Write the table to .csv or .parquet.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier output.")
@options.reading
@options.running
@options.as_json
def nearest(model_path: str, data: Sequence[str], n: int, farthest: bool, **given: Any) -> None:
    """List the rows of DATA that are most typical of each cluster of MODEL."""
    run = _invocation(data, given)
    model = run.load(model_path)
    rows = run.read(model)
    run.check_outputs(rows)
    with run.running():
        table = (model.farthest if farthest else model.nearest)(rows, n)
    run.write_table(table)


@commands.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--days", type=COUNT, default=365, show_default=True, help="How long they are valid.")
def certs(folder: Path, days: int) -> None:
    """Make the TLS certificates of one cluster in FOLDER."""
    make_certificates(folder, days)
    click.echo(
        f"{folder} holds ca.pem, and a .pem and a secret .key for each of: {', '.join(ROLES)}"
    )


@commands.command()
@options.model
@options.storage
@options.as_json
def info(model_path: str, **given: Any) -> None:
    """Describe a saved MODEL."""
    run = _invocation((), given)
    summary.show(run.load(model_path), run.as_json)
