"""How much of the machine this process may use, which in a container is less than the machine has."""

from pathlib import Path

import joblib
import psutil

# Where a container sees its own limit, under versions 2 and 1 of Linux's control groups.
MEMORY_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def count_cores() -> int:
    """Return the number of physical cores, or of the CPUs that this process may use if those are fewer."""
    usable: int = joblib.cpu_count()
    return min(usable, psutil.cpu_count(logical=False) or usable)


def measure_memory() -> int:
    """Return the bytes of memory that the machine has, or the container's limit if that is less."""
    limits = [path.read_text().strip() for path in MEMORY_LIMIT_FILES if path.exists()]
    total: int = psutil.virtual_memory().total
    return min([total, *(int(limit) for limit in limits if limit != "max")])
