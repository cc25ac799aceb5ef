import gc
import logging
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

from daskcluster.command.main import main
from daskcluster.command.running import local_cluster
from daskcluster.data import layout
from daskcluster.data.placement import visible_gpus

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut even small inputs into many blocks."""
    monkeypatch.setattr(layout, "_MOST_ROWS", 64)


@pytest.fixture
def prompt_collections():
    """Dask leaves cycles, whose full collections come rarely beside all that pytest holds."""
    gc.freeze()
    gc.collect()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def two_workers():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(two_workers):
    """A cluster of two worker processes, active for this test."""
    with Client(two_workers.scheduler.address) as client:
        yield client


@pytest.fixture(scope="session")
def public():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.exists():
        pytest.skip("the public data sets are not beside this checkout")
    return lambda name, part="X": np.load(folder / f"{name}.npz")[part].astype(float)


@pytest.fixture
def run(capsys, monkeypatch):
    """Run the command in this process, and return its exit code, output and errors."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)

    def run(line):
        monkeypatch.setattr("sys.argv", ["daskcluster", *shlex.split(line)])
        try:
            main()
        except SystemExit as end:
            return end.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    thresholds = gc.get_threshold()
    yield run
    gc.set_threshold(*thresholds)
    gc.unfreeze()


@pytest.fixture(scope="session")
def s3():
    """The storage options of an S3 server on loopback that has a bucket named "bucket"."""
    import s3fs
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    options = {"endpoint_url": endpoint, "key": "dummy-key", "secret": "dummy-secret"}
    options["client_kwargs"] = {"region_name": "us-east-1"}
    s3fs.S3FileSystem(**options).call_s3("create_bucket", Bucket="bucket")
    yield options
    server.stop()


@pytest.fixture(scope="session")
def gpu():
    try:
        visible_gpus()
    except (ImportError, ValueError) as error:
        pytest.skip(str(error))
