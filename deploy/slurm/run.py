"""Run a daskcluster command on SLURM jobs.

python run.py --jobs 8 --cores 16 --memory 64GB -- fit data.zarr -k 1000 --model model.npz
"""

import argparse
import subprocess
import sys
import tempfile

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--jobs", type=int, default=2)
parser.add_argument("--cores", type=int, default=8, help="for each job")
parser.add_argument("--memory", default="16GB", help="for each job")
parser.add_argument("--walltime", default="04:00:00")
parser.add_argument("--queue")
parser.add_argument("--account")
parser.add_argument("--interface", help="the network between the nodes, such as ib0")
parser.add_argument("command", nargs="+")
options = parser.parse_args()
daskcluster = [sys.executable, "-m", "daskcluster"]
dask.config.set({"distributed.admin.low-level-log-length": 10})

# The nodes read the certificates from here, so the working directory must be shared with them.
with tempfile.TemporaryDirectory(prefix=".certs-", dir=".") as certs:
    subprocess.run([*daskcluster, "certs", certs], check=True, stdout=subprocess.DEVNULL)
    files = {
        f"tls_{role}_{part}": f"{certs}/{role}.{ending}"
        for role in ("scheduler", "worker", "client")
        for part, ending in (("cert", "pem"), ("key", "key"))
    }
    with SLURMCluster(
        cores=options.cores,
        processes=max(1, options.cores // 4),
        memory=options.memory,
        walltime=options.walltime,
        queue=options.queue,
        account=options.account,
        interface=options.interface,
        security=Security(require_encryption=True, tls_ca_file=f"{certs}/ca.pem", **files),
        protocol="tls://",
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        job_script_prologue=[
            "export NUMBA_CACHE_DIR=${TMPDIR:-/tmp}/numba-$(id -u)",  # not on the shared disk
            "export MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432",
        ],
    ) as cluster:
        cluster.scale(jobs=options.jobs)
        cluster.wait_for_workers(1)  # the others join as the queue lets them
        joining = ["--scheduler", cluster.scheduler_address, "--tls-ca-file", f"{certs}/ca.pem"]
        joining += ["--tls-cert", files["tls_client_cert"], "--tls-key", files["tls_client_key"]]
        status = subprocess.run([*daskcluster, *options.command, *joining], check=False).returncode
sys.exit(status)
