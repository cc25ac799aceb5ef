"""Memory limits of Linux control groups.

Dask reads only the root of the hierarchy, which misses the nested groups of SLURM and systemd.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

#: Those of version 2, then that of version 1.
_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def read_cgroup_memory_limit(process_directory: Path = Path("/proc/self")) -> float:
    """Return the smallest limit in bytes of the process's group and its ancestors, or infinity."""
    limit = math.inf
    with suppress(OSError, ValueError):  # not Linux
        for directory in _list_group_directories(process_directory):
            for name in _LIMIT_FILES:
                with suppress(OSError, ValueError):  # absent, or "max"
                    limit = min(limit, int((directory / name).read_text()))
    return limit


def _list_group_directories(process_directory: Path) -> Iterator[Path]:
    groups = {}
    for line in (process_directory / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = Path(path)
        elif "memory" in controllers.split(","):
            groups["cgroup"] = Path(path)
    for line in (process_directory / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, mount_point = mount.split()[3:5]
        group = groups.get(filesystem.partition(" ")[0])
        # A container mounts only a subtree. Mounts of other controllers have no limit files.
        if group is not None and group.is_relative_to(root):
            relative_path = group.relative_to(root)
            yield from (mount_point / path for path in (relative_path, *relative_path.parents))
