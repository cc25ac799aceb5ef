"""Clusters as operators start them. Every address is loopback, or in namespaces made here."""

import contextlib
import getpass
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.command.certificates import make_certificates

from .support import HANG_TIMEOUT, blobs, wait_until

DEPLOY = Path(__file__).parents[1] / "deploy"
PYTHON = [sys.executable, "-m"]
QUIET = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
FIT = ["-k", "9", "--seed", "4", "--no-cache", "--json"]


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """The centres that threads find in x.npy, which lies in the working directory with certs/."""
    monkeypatch.chdir(tmp_path)
    # A client may start long before its scheduler listens.
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", f"{HANG_TIMEOUT}s")
    make_certificates(tmp_path / "certs", 1)
    np.save("x.npy", blobs(600_000, 8, 12).astype("f4"))
    return dc.KMeans(9, random_state=4).fit("x.npy").cluster_centers_


@pytest.fixture
def start():
    """Start a process, which ends with its children when the test does."""
    started = []

    def start(*command, **options):
        started.append(subprocess.Popen(list(map(str, command)), start_new_session=True, **options))

    yield start
    for process in reversed(started):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def needs(*programs, root=False):
    path = f"{os.environ['PATH']}:/usr/sbin"
    found = [shutil.which(name, path=path) for name in programs]
    if None in found or (root and os.geteuid()):
        pytest.skip(f"needs {', '.join(programs)}" + ", as root" * root)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for_success(command):
    wait_until(
        lambda: subprocess.run(command, capture_output=True, check=False).returncode == 0,
        f"{command} succeeds",
    )


def centres_from(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return np.float32(json.loads(done.stdout.splitlines()[-1])["cluster_centers"])


def tls(role):
    return [
        "--tls-ca-file",
        "certs/ca.pem",
        "--tls-cert",
        f"certs/{role}.pem",
        "--tls-key",
        f"certs/{role}.key",
    ]


@pytest.fixture
def hosts():
    """Five hosts on a bridge that nothing else can reach: a command prefix and address for each."""
    (ip,) = needs("ip", root=True)
    names = [f"daskcluster-{os.getpid()}-{number}" for number in range(6)]
    if subprocess.run([ip, "netns", "add", names[0]], capture_output=True, check=False).returncode:
        pytest.skip("network namespaces cannot be made")
    lines = [f"-n {names[0]} link add hub type bridge", f"-n {names[0]} link set hub up"]
    for number, name in enumerate(names[1:], 1):
        lines += [
            f"netns add {name}",
            f"-n {names[0]} link add port{number} type veth peer name eth0 netns {name}",
            f"-n {names[0]} link set port{number} master hub up",
            f"-n {name} address add 10.99.0.{number}/24 dev eth0",
            f"-n {name} link set eth0 up",
            f"-n {name} link set lo up",
        ]
    try:
        for line in lines:
            subprocess.run([ip, *line.split()], check=True)
        yield [([ip, "netns", "exec", name], f"10.99.0.{n}") for n, name in enumerate(names[1:], 1)]
    finally:
        for name in names:
            subprocess.run([ip, "netns", "delete", name], check=False)


@pytest.mark.slow
def test_separate_hosts_with_tls_and_s3(expected, hosts, start, tmp_path):
    (on_store, store), (on_scheduler, scheduler), *workers, (on_client, _) = hosts
    address = f"tls://{scheduler}:8786"
    start(*on_store, *PYTHON, "moto.server", "-H", store, "-p", 9000, stderr=subprocess.DEVNULL)
    start(*on_scheduler, *PYTHON, "dask", "scheduler", "--host", address, *QUIET, *tls("scheduler"))
    for on_worker, own in workers:
        start(
            *on_worker,
            *PYTHON,
            "dask",
            "worker",
            address,
            "--host",
            own,
            "--nthreads",
            1,
            *QUIET,
            *tls("worker"),
        )
    s3 = {"endpoint_url": f"http://{store}:9000", "key": "dummy-key", "secret": "dummy-secret"}
    upload = f"""import s3fs; fs = s3fs.S3FileSystem(**{s3})
fs.call_s3('create_bucket', Bucket='bucket')
fs.put_file('x.npy', 'bucket/x.npy')"""
    wait_for_success([*on_client, sys.executable, "-c", upload])
    waiting = f"""from distributed import Client, Security
security = Security(tls_ca_file='certs/ca.pem', tls_client_cert='certs/client.pem',
    tls_client_key='certs/client.key')
Client('{address}', security=security).wait_for_workers(2)"""
    wait_for_success([*on_client, sys.executable, "-c", waiting])
    fit = [
        *on_client,
        *PYTHON,
        "daskcluster",
        "fit",
        "s3://bucket/x.npy",
        *FIT,
        "--scheduler",
        address,
    ]
    fit += [f"--storage-option={name}={value}" for name, value in s3.items()]
    assert_array_equal(
        centres_from(*fit, *tls("client"), "--labels", "s3://bucket/l.zarr"), expected
    )

    make_certificates(tmp_path / "other", 1)
    stranger = [
        *tls("client")[:2],
        "--tls-cert",
        "other/client.pem",
        "--tls-key",
        "other/client.key",
    ]
    brief = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    for options in ([], stranger):
        done = subprocess.run(
            [*fit, *options], capture_output=True, text=True, env=brief, check=False
        )
        assert (done.returncode, "Cannot join the cluster" in done.stderr) == (1, True)
    # The scheduler itself refuses, too, whatever a client's library may check first.
    bare = f"""import socket, ssl
context = ssl.create_default_context(cafile='certs/ca.pem'); context.check_hostname = False
print(len(context.wrap_socket(socket.create_connection(('{scheduler}', 8786), 60)).recv(9)))"""
    done = subprocess.run(
        [*on_client, sys.executable, "-c", bare], capture_output=True, text=True, check=False
    )
    assert (
        "CERTIFICATE_REQUIRED" in done.stderr
        or "ConnectionReset" in done.stderr
        or done.stdout == "0\n"
    )


def test_the_compose_files_commands_and_settings(expected, start, tmp_path):
    services, port = (
        yaml.safe_load((DEPLOY / "docker/compose.yaml").read_text())["services"],
        free_port(),
    )
    assert not any("ports" in service for service in services.values())
    settings = {
        k: v.replace("/certs", str(tmp_path / "certs"))
        for k, v in services["worker"]["environment"].items()
    }
    environment = os.environ | settings | {"DASK_SCHEDULER_ADDRESS": f"tls://127.0.0.1:{port}"}
    for name in ("scheduler", "worker"):
        command = shlex.split(services[name]["command"].replace("8786", str(port)))
        start(*PYTHON, *command, "--host", "127.0.0.1", env=environment)
    assert_array_equal(
        centres_from(*PYTHON, "daskcluster", "fit", "x.npy", *FIT, env=environment), expected
    )


@pytest.mark.slow
def test_ssh(expected, start, tmp_path):
    pytest.importorskip("asyncssh")
    sshd, keygen, ssh = needs("sshd", "ssh-keygen", "ssh")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    for name in ("host", "user"):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
    port = free_port()
    Path("known").write_text(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    Path("config").write_text(
        f"Port {port}\nIdentityFile {tmp_path}/user\nUserKnownHostsFile {tmp_path}/known\n"
    )
    Path("sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nPasswordAuthentication no\nUsePAM yes\n"
    )
    start(sshd, "-D", "-f", tmp_path / "sshd_config")
    wait_for_success([ssh, "-F", "config", "-o", "BatchMode=yes", "127.0.0.1", "true"])
    options = [
        "--certs",
        "certs",
        "--ssh-config",
        "config",
        "--interface",
        "lo",
        "--hosts",
        *["127.0.0.1"] * 3,
    ]
    found = centres_from(
        sys.executable, DEPLOY / "ssh/run.py", *options, "--", "fit", "x.npy", *FIT
    )
    assert_array_equal(found, expected)


@pytest.mark.slow
def test_slurm(expected, start, tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    munged, slurmctld, slurmd, _ = needs("munged", "slurmctld", "slurmd", "sbatch", root=True)
    Path("munge.key").touch(0o600)
    Path("munge.key").write_bytes(os.urandom(128))
    node = socket.gethostname().split(".")[0]
    Path("slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={getpass.getuser()}
AuthInfo=socket={tmp_path}/munge
StateSaveLocation={tmp_path}/state
SlurmdSpoolDir={tmp_path}/spool
SlurmctldPidFile={tmp_path}/controller.pid
SlurmdPidFile={tmp_path}/node.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName={node} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
""")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    files = [f"--{name}-file={tmp_path}/munge.{name}" for name in ("key", "pid", "seed")]
    start(munged, "--foreground", "--force", f"--socket={tmp_path}/munge", *files)
    wait_for_success(["test", "-S", "munge"])
    start(slurmctld, "-D")
    start(slurmd, "-D")
    wait_for_success(["sh", "-c", "sinfo --noheader | grep idle"])
    options = ["--jobs", 2, "--cores", 1, "--memory", "2GB", "--interface", "lo"]
    found = centres_from(
        sys.executable, DEPLOY / "slurm/run.py", *options, "--", "fit", "x.npy", *FIT
    )
    assert_array_equal(found, expected)
    wait_for_success(["sh", "-c", 'test -z "$(squeue --noheader)"'])


def test_certificates_are_private_and_never_replaced(run, tmp_path):
    assert run(f"certs {tmp_path}/c")[0] == 0
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("c/*.key")} == {0o600}
    assert "not empty" in run(f"certs {tmp_path}/c")[2]
