"""The three workflows in examples/, with 1 GB a process, on data of twice the total limit."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import dask

from examples import customers, embeddings, land_cover

from . import inputs
from .harness import OURS, contest
from .out_of_core import cluster

#: The function that makes the data, its size for a warm-up and in full, the workflow, and workers.
WORKFLOWS = {
    "raster, 2 GB": (land_cover.make_data, 350, 10_000, land_cover.classify, 0),
    "embeddings, 4 GB": (
        embeddings.make_data,
        4000,
        2_700_000,
        partial(embeddings.find_topics, n_clusters=256),
        2,
    ),
    "customers, 2 GB": (customers.make_data, 30_000, 10_500_000, customers.segment, 0),
}


def data_for(make, size):
    def write(folder):
        folder.mkdir()
        make(folder, size)

    return inputs.kept(f"{make.__module__}-{size}", write)


def limited(workflow, workers, folder, seed):
    def run():
        facts = {}
        place = cluster(workers, 10**9, facts) if workers else contextlib.nullcontext()
        with (
            dask.config.set({"daskcluster.memory-limit": "1GB"}),
            place,
            tempfile.TemporaryDirectory(dir=inputs.FOLDER) as results,
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            workflow(folder, Path(results))
        return facts

    return run


def workflows(settings):
    """The raster, embedding and customer examples with 1 GB a process."""
    for title, (make, small, size, workflow, workers) in WORKFLOWS.items():
        load, warm_up = (partial(data_for, make, rows) for rows in (size, small))
        ours = {OURS: partial(limited, workflow, workers)}
        if results := contest(settings, title, load, ours, warm_up=warm_up):
            settings.expect(f"{title}, peak MB", results[OURS].megabytes, most=1000)
            settings.expect(f"{title}, restarts", results[OURS].facts.get("restarts", 0), most=0)
