"""The kernels, compiled for narrower vectors than this CPU has."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from daskcluster.kernels.vectors import HAS_VNNI, LANES

#: For each target: its CPU name, its features, its float32 lanes, and whether it has VNNI.
TARGETS = {
    "sse2": ("generic", [], 4, False),
    "avx2": ("haswell", ["sse4.2", "avx", "avx2", "fma"], 8, False),
    "avx-vnni": ("haswell", ["sse4.2", "avx", "avx2", "fma", "avxvnni"], 8, True),
}


def assert_check_passes(name, **environment):
    process = subprocess.run(
        [sys.executable, "-m", "tests.kernel_checks", name],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr


def test_kernels_work_where_numba_disables_avx():
    assert_check_passes("default path", NUMBA_ENABLE_AVX="0")


@pytest.mark.slow
@pytest.mark.parametrize("check", ["scans", "groups", "distances"])
@pytest.mark.parametrize("target", TARGETS)
def test_narrower_vectors(target, check):
    cpu_name, features, lane_count, has_vnni = TARGETS[target]
    if not all(map(llvm.get_host_cpu_features().get, features)):
        pytest.skip(f"needs {', '.join(features)}")
    if (lane_count, has_vnni) == (LANES, HAS_VNNI):
        pytest.skip("these are this CPU's own vectors")
    flags = ",".join(f"+{feature}" for feature in features)
    assert_check_passes(check, NUMBA_CPU_NAME=cpu_name, NUMBA_CPU_FEATURES=flags)
