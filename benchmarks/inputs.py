"""Benchmark inputs: generated once and kept on disk, or read from a folder of public data."""

import os
import shutil
from pathlib import Path

import numpy as np

from . import workloads

FOLDER = Path(os.environ.get("DASKCLUSTER_BENCH_DATA", Path(__file__).parent / "data"))
PUBLIC = Path(os.environ.get("DASKCLUSTER_PUBLIC_DATA", Path(__file__).parents[2] / "shared/data"))


def kept(name, write):
    """The path of a generated file, which `write` makes if it is not there yet."""
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{name}")
        shutil.rmtree(partial, ignore_errors=True)
        write(partial)
        partial.rename(path)
    return path


def workload(name, rows=None, suffix=".npy"):
    shape = workloads.WORKLOADS[name]
    size = (rows or shape.rows, shape.columns, shape.k)
    if suffix == ".zarr":
        return kept(f"{name}-{size[0]}.zarr", lambda path: workloads.write_zarr(path, *size))
    return kept(f"{name}-{size[0]}.npy", lambda path: np.save(path, workloads.array(*size)))


def mixture(*size):
    """The workloads' kind of data in Zarr, for some rows, columns and k."""
    name = "mixture-{}-{}-{}.zarr".format(*size)
    return kept(name, lambda path: workloads.write_zarr(path, *size))


def in_memory(name, rows=None):
    return np.load(workload(name, rows))


def public(name, part="X"):
    path = PUBLIC / f"{name}.npz"
    if not path.exists():
        raise SystemExit(f"{path} is missing: see 'Public data' in docs/benchmarks.md.")
    return np.load(path)[part].astype(float if part == "X" else int)


def tokens():
    """distilgpt2's 50,257 token vectors of 768 columns, from the Hugging Face hub."""

    def write(path):
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open

        with safe_open(hf_hub_download("distilbert/distilgpt2", "model.safetensors"), "np") as file:
            np.save(path, file.get_tensor("transformer.wte.weight"))

    return np.load(kept("tokens.npy", write))


def grid_of_blobs():
    """100,000 points round the 16 nodes of a grid of step 6."""
    rng = np.random.default_rng(0)
    return 6.0 * rng.integers(4, size=(100_000, 2)) + rng.normal(size=(100_000, 2))


def normal(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns))
