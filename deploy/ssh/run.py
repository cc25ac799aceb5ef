"""Run a daskcluster command on hosts that you can log in to.

python run.py --certs ~/certs --hosts head node1 node2 -- fit /data/x.zarr -k 1000 --model m.npz
"""

import argparse
import subprocess
import sys
from pathlib import Path

import dask
from distributed import SSHCluster

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--hosts", nargs="+", required=True, help="the scheduler's, then the workers'")
parser.add_argument("--certs", type=Path, required=True, help="at this path on every host")
parser.add_argument("--python", default=sys.executable, help="its path on the hosts")
parser.add_argument("--ssh-config", default=(), help="instead of ~/.ssh/config")
parser.add_argument("--interface", help="the network between the hosts")
parser.add_argument("command", nargs="+")
options = parser.parse_args()
certs = options.certs.expanduser().absolute()

# Dask's settings go on the remote command line, so they name files and hold no secret.
tls = {"ca-file": f"{certs}/ca.pem"}
for role in ("scheduler", "worker", "client"):
    tls |= {f"{role}.cert": f"{certs}/{role}.pem", f"{role}.key": f"{certs}/{role}.key"}
dask.config.set({f"distributed.comm.tls.{name}": path for name, path in tls.items()})
dask.config.set({"distributed.comm.require-encryption": True})
dask.config.set({"distributed.admin.low-level-log-length": 10})
allocator = {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**25}
dask.config.set({f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in allocator.items()})

shared = {"protocol": "tls", "interface": options.interface}
shared |= {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
with SSHCluster(
    options.hosts,
    connect_options={"config": options.ssh_config},
    scheduler_options=shared | {"port": 0},
    worker_options=shared,
    remote_python=options.python,
) as cluster:
    joining = ["--scheduler", cluster.scheduler_address, "--tls-ca-file", tls["ca-file"]]
    joining += ["--tls-cert", tls["client.cert"], "--tls-key", tls["client.key"]]
    command = [sys.executable, "-m", "daskcluster", *options.command, *joining]
    status = subprocess.run(command, check=False).returncode
sys.exit(status)
