import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import daskcluster as dc

from .support import B, assert_b_labels, assert_b_result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("b.npy", B)
    np.save("holes.npy", np.concatenate([B, [[np.nan, 0], [-9, -9]]]))


def in_a_process(line, **options):
    command = [sys.executable, "-m", "daskcluster", *line.split()]
    return subprocess.run(command, text=True, check=False, **options or {"capture_output": True})


def test_fit_predict_and_info(run):
    code, out, err = run("fit b.npy -k 3 --model m.npz --labels l.zarr --seed 1")
    assert (code, err) == (0, "")
    assert "3 clusters of 300 rows with 2 features" in out
    assert_b_result(dc.load("m.npz"))
    assert_b_labels(zarr.open_array("l.zarr/label")[:])
    facts = json.loads(run("predict m.npz b.npy --labels p.npy --json")[1])
    assert facts["cluster_sizes"] == [100] * 3
    assert_array_equal(np.load("p.npy"), zarr.open_array("l.zarr/label")[:])
    facts = json.loads(run("info m.npz --json")[1])
    assert (facts["inertia"], facts["seed"], facts["n_rows"]) == (300, 1, 300)
    assert "inertia    300" in run("info m.npz")[1]


def test_options_reach_the_estimator(run):
    np.save("start.npy", B[::100])
    np.save("w.npy", np.full(302, 2))
    options = "--init start.npy --sample-weight w.npy --missing skip --nodata -9 --no-cache --tol 0"
    facts = json.loads(run(f"fit holes.npy -k 3 {options} --model m.npz --json")[1])
    assert (facts["inertia"], facts["n_skipped"]) == (600, 2)
    assert "skipped    2 rows" in run("predict m.npz holes.npy --labels l.npy --distances")[1]
    assert np.load("l.npy")["label"][-3:].tolist() == [2, -1, -1]
    run("fit b.npy -k 3 --minibatch --batch-size 32 --model mini.npz")
    assert dc.load("mini.npz").batch_size == 32


def test_a_fit_without_its_last_read_still_writes_labels(run):
    line = "fit b.npy -k 3 --minibatch --no-compute-labels --model m.npz --labels l.npy"
    np.save("b.npy", [*B, [np.nan, 0]])
    code, out, _ = run(f"{line} --missing skip")
    assert (code, out.split("\n")[0]) == (
        0,
        "MiniBatchKMeans: 3 clusters of 300 rows with 2 features",
    )
    assert "skipped    1 rows" in out
    assert_b_labels(np.load("l.npy")[:-1])
    facts = json.loads(run("info m.npz --json")[1])
    assert (facts["n_passes"], len(facts["cluster_centers"])) == (1, 3)
    assert not {"inertia", "n_rows", "cluster_sizes"} & set(facts)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("fit absent.npy -k 3", 1, "absent.npy does not exist"),
        ("fit holes.npy -k 3", 1, "row 300, column 0. To leave such rows out, use --missing skip"),
        ("fit b.npy -k 301", 1, "n_samples=300"),
        ("fit b.npy -k 0", 2, "-k"),
        ("fit b.npy -k 3 --batch-size 9", 2, "--minibatch"),
        ("fit b.npy -k 3 --no-compute-labels", 2, "--no-compute-labels does not apply"),
        ("fit b.npy -k 3 --minibatch --no-compute-labels --report r.html", 2, "sizes"),
        ("fit b.npy -k 3 --memory-limit lots", 2, "--memory-limit"),
        ("fit b.npy -k 3 --workers 1 --scheduler 127.0.0.1:1", 2, "not both"),
        ("info b.npy", 1, "b.npy is not a daskcluster model"),
        # The data's own fault is not reached: outputs are checked first.
        ("fit holes.npy -k 3 --labels b.npy", 1, "--overwrite"),
        ("fit holes.npy -k 3 --labels holes.npy --overwrite", 1, "overlaps"),
        ("fit holes.npy -k 3 --model o.npy --labels o.npy", 1, "overlaps"),
        ("fit holes.npy -k 3 --model absent/m.npz", 1, "absent does not exist"),
        ("fit holes.npy -k 3 --labels l.xyz", 1, ".zarr"),
    ],
)
def test_errors_take_one_line(run, line, code, message):
    exit_code, out, err = run(line)
    assert (exit_code, out, err.count("\n")) == (code, "", 1)
    assert message in err
    assert sorted(os.listdir()) == ["b.npy", "holes.npy"]


def test_the_model_is_saved_before_labels_are_written(run, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("daskcluster.data.writers.job.drain", full_disk)
    assert run("fit b.npy -k 3 --model m.npz --labels l.npy")[0] == 1
    assert_b_result(dc.load("m.npz"))
    assert not os.path.exists("l.npy")


def test_workers_and_scheduler_give_the_same_result(run, two_workers):
    line = "fit b.npy -k 5 --seed 3 --json --overwrite --labels l.zarr"
    started = in_a_process(f"{line} --workers 2 --memory-limit 1GB")
    assert (started.returncode, started.stderr) == (0, "")
    outputs = (
        started.stdout,
        run(line)[1],
        run(f"{line} --scheduler {two_workers.scheduler.address}")[1],
    )
    own, threads, joined = (json.loads(output)["cluster_centers"] for output in outputs)
    assert own == threads == joined


def test_an_error_on_a_worker_takes_one_line():
    done = in_a_process("fit holes.npy -k 3 --workers 1")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


def test_progress_shows_on_a_terminal():
    screen, terminal = pty.openpty()
    import termios

    termios.tcsetwinsize(terminal, (24, 100))
    in_a_process("fit b.npy -k 3", stderr=terminal, stdout=subprocess.DEVNULL)
    assert b"survey, pass 1" in os.read(screen, 10_000)


def imports_of(line):
    """The command's output, and the modules that it has imported by its end."""
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    program = f"{listing}\nfrom daskcluster.command.main import main\nmain()"
    command = [sys.executable, "-c", program, *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, set(done.stderr.split())


def test_help_imports_nothing_heavy():
    for line in ("--help", "fit --help"):
        out, imported = imports_of(line)
        assert "Usage: daskcluster" in out
        assert not imported & {"dask", "numba", "numpy", "sklearn"}


@pytest.mark.parametrize("verb", ["fit", "tree"])
def test_a_small_table_needs_no_scikit_learn_pandas_or_cluster(verb):
    np.savetxt("b.csv", B, delimiter=",")
    lines = f"{verb} b.csv -k 3 --model m.npz --labels l.csv", "predict m.npz b.csv --labels p.csv"
    for line in lines:
        assert not imports_of(line)[1] & {"sklearn", "pandas", "distributed", "dask.array"}
