"""Credentials reach no message, no file and no unencrypted connection."""

import asyncio
import http.server
import threading
import traceback
from types import SimpleNamespace

import dask
import pandas as pd
import pytest

import daskcluster as dc
from daskcluster.data.location import Location
from daskcluster.data.transport import ALLOW_PLAINTEXT_SETTING, check_secret_transport

from .support import B, assert_b_labels, assert_b_result


@pytest.fixture(scope="module")
def refusing_server():
    """The address of an HTTP server on loopback that answers 403."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:hunter/2222@host/a.csv", "https://host/a.csv"),
        ("https://me:hun?t@e#r@host/a.csv?TOKEN", "https://host/a.csv"),
        ("https://TOKEN@host/a.csv?sig=a/b&c=d", "https://host/a.csv"),
        ("zip://a.csv::sftp://me:p/w@host/a.zip", "zip://a.csv::sftp://host/a.zip"),
        ("s3://bucket/a.csv?TOKEN", "s3://bucket/a.csv"),
        ("s3://bucket/me@home/part-?.csv", "s3://bucket/me@home/part-?.csv"),
    ],
)
def test_urls_are_shown_without_secrets(url, expected):
    assert str(Location.of(url)) == expected
    assert Location.of(url).suffixes == [".csv"]


def test_fragments_of_a_password_are_removed_from_library_errors():
    location = Location.of("https://me:hunter/swordfish@127.0.0.1/a.csv")
    message = "Port could not be cast to integer value as 'hunter' for /swordfish"
    with pytest.raises(OSError, match="Cannot read") as caught, location.errors("read"):
        raise ValueError(message)
    shown = "".join(traceback.format_exception(caught.value))
    assert "hunter" not in shown
    assert "swordfish" not in shown


@pytest.mark.parametrize("template", ["http://me:hunter%2F2@{}/a.csv", "http://{}/a.csv?hunter2"])
@pytest.mark.parametrize("command", ["fit {} -k 2", "info {}", "info model.npz {}"])
def test_errors_of_the_cli_show_no_secret(run, refusing_server, template, command):
    status, output, errors = run(command.format(template.format(refusing_server)))
    assert status != 0
    assert refusing_server in errors
    assert "hunter" not in output + errors


def make_client(scheduler, worker):
    return SimpleNamespace(
        scheduler=SimpleNamespace(address=scheduler), nthreads=lambda: {worker: 1}
    )


@pytest.mark.parametrize(
    ("scheduler", "worker", "options", "is_refused"),
    [
        ("tcp://head:1", "tcp://node:1", {"secret": "dummy"}, True),
        ("tcp://head:1", "tcp://node:1", {"client_kwargs": {"aws_session_token": "dummy"}}, True),
        ("tcp://127.0.0.1:1", "tcp://192.0.2.1:1", {"account_key": "dummy"}, True),
        ("tcp://127.0.0.1:1", "tcp://[::1]:1", {"secret": "dummy"}, False),
        ("tls://head:1", "tls://node:1", {"secret": "dummy"}, False),
        ("tcp://head:1", "tcp://node:1", {"profile": "research", "token": "anon"}, False),
    ],
)
def test_secrets_need_tls_beyond_loopback(scheduler, worker, options, is_refused):
    client = make_client(scheduler, worker)
    locations = [Location.of("memory://bucket/x.npy", options)]
    if is_refused:
        with pytest.raises(ValueError, match=f"TLS.*own credentials.*{ALLOW_PLAINTEXT_SETTING}"):
            check_secret_transport(client, locations)
    with dask.config.set({ALLOW_PLAINTEXT_SETTING: is_refused}):
        assert check_secret_transport(client, locations) is None


def test_every_route_to_a_cluster_checks_the_transport(monkeypatch, s3, client):
    model = dc.KMeans(3, random_state=0).fit(B)
    model.write_labels(B, "s3://bucket/transport/column.npy", storage_options=s3)
    column = dc.read("s3://bucket/transport/column.npy", storage_options=s3)
    rows = dask.array.from_array(B, 100)
    monkeypatch.setattr("daskcluster.data.transport._is_exposed", lambda _: True)
    calls = [
        lambda: dc.KMeans(2).fit(column),
        lambda: dc.KMeans(2).fit(rows, sample_weight=column),
        lambda: dc.KMeans(2).fit(B[:, :1]).predict(column),
        lambda: model.write_labels(rows, "s3://bucket/transport/a/", storage_options=s3),
        lambda: model.write_labels(rows, "s3://bucket/transport/a.zarr", storage_options=s3),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="unencrypted"):
            call()
    assert model.write_labels(rows, "s3://bucket/transport/a.csv", storage_options=s3).sum() == 300


@pytest.fixture
def sftp_server():
    """The URL and the storage options of an SFTP server on loopback."""
    import asyncssh

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, _, password):
            return password == "dummy"

    async def listen():
        key = asyncssh.generate_private_key("ssh-ed25519")
        return await asyncssh.create_server(
            Server, "127.0.0.1", 0, server_host_keys=[key], sftp_factory=True
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    options = {"allow_agent": False, "look_for_keys": False}
    yield f"sftp://me:dummy@127.0.0.1:{server.get_port()}", options
    loop.call_soon_threadsafe(server.close)


def test_sftp_is_read_and_written(tmp_path, sftp_server):
    url, options = sftp_server
    (tmp_path / "parts").mkdir()
    pd.DataFrame(B, columns=["x", "y"]).to_parquet(tmp_path / "parts/0.parquet")
    data = dc.read(f"{url}{tmp_path}/parts", storage_options=options)
    model = dc.KMeans(3, random_state=0).fit(data)
    assert_b_result(model)
    assert "dummy" not in repr(data)
    for name in ("labels.parquet", "labels/"):
        model.write_labels(data, f"{url}{tmp_path}/{name}", storage_options=options)
        assert_b_labels(pd.read_parquet(tmp_path / name).label)
