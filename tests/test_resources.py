"""The memory limit, and process-wide settings under concurrent fits."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import daskcluster as dc
from daskcluster.data import resources
from daskcluster.data.cgroups import read_cgroup_memory_limit
from daskcluster.data.runners import Cluster, Threads

from .support import HANG_TIMEOUT, B, assert_b_result

VERSION_1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "mount_root", "filesystem", "limits", "expected"),
    [
        (
            "0::/slurm/job/step",
            "/",
            "cgroup2 cgroup2 rw",
            {
                "slurm/memory.max": 9000,
                "slurm/job/memory.max": 4000,
                "slurm/job/step/memory.max": "max",
                "slurm/other/memory.max": 1000,
            },
            4000,
        ),
        ("0::/user", "/", "cgroup2 cgroup2 rw", {"memory.max": 9000, "user/memory.high": 5}, 5),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/",
            "/",
            "cgroup cgroup rw,memory",
            {
                "slurm/memory.limit_in_bytes": 3000,
                "slurm/job/memory.limit_in_bytes": VERSION_1_UNLIMITED,
                "other/memory.limit_in_bytes": 1000,
            },
            3000,
        ),
        (
            "4:memory:/docker/abc/job",
            "/docker/abc",
            "cgroup cgroup rw,memory",
            {"memory.limit_in_bytes": 8000, "job/memory.limit_in_bytes": 2000},
            2000,
        ),
        ("0::/user", "/", "cgroup2 cgroup2 rw", {"user/memory.max": "max"}, math.inf),
    ],
    ids=["version 2", "memory.high", "version 1", "container", "unlimited"],
)
def test_the_tightest_limit_up_the_cgroup_hierarchy_applies(
    tmp_path, membership, mount_root, filesystem, limits, expected
):
    mount_point = tmp_path / "mount"
    for name, limit in limits.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(f"{limit}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(
        "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        f"30 22 0:26 {mount_root} {mount_point} rw shared:4 - {filesystem}\n"
    )
    assert read_cgroup_memory_limit(tmp_path) == expected


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert read_cgroup_memory_limit(tmp_path) == math.inf


def test_the_cache_is_sized_for_the_cgroup(monkeypatch, request, two_workers):
    monkeypatch.setattr(resources, "read_cgroup_memory_limit", lambda: 10**9)
    resources.read_system_memory_limit.cache_clear()
    request.addfinalizer(resources.read_system_memory_limit.cache_clear)
    for runner in (Threads(), Cluster(two_workers, "X")):
        assert runner.can_cache(2 * 10**8)
        assert not runner.can_cache(3 * 10**8)


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def set_blas_thread_count(count):
    """Set it from a thread that then ends: while it lives, OpenBLAS would ignore all others."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, count, "blas").result()


def test_overlapping_fits_restore_the_callers_blas_threads(request):
    original_count = max(get_blas_thread_counts(), default=1)
    request.addfinalizer(lambda: set_blas_thread_count(original_count))
    set_blas_thread_count(3)
    expected = get_blas_thread_counts()
    first_started, second_started, first_ended = (threading.Event() for _ in range(3))

    def fit(started, may_continue):
        def pause(block):
            started.set()
            assert may_continue.wait(HANG_TIMEOUT)
            return block

        return dc.KMeans(3, random_state=0).fit(da.from_array(B).map_blocks(pause, meta=B[:0]))

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(fit, first_started, second_started)
        assert first_started.wait(HANG_TIMEOUT)
        second = pool.submit(fit, second_started, first_ended)
        assert_b_result(first.result())
        first_ended.set()
        assert_b_result(second.result())
    assert get_blas_thread_counts() == expected
