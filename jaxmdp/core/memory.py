"""The memory that this process may still allocate, on the host and on a device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil

# Under Slurm or in a container, a control group allows less than the machine has.
CGROUP_FILE, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroup v2 and v1
_RESOURCE_LIMITS = {"vms": "RLIMIT_AS", "data": "RLIMIT_DATA"}
COMPILER_BYTES = 400 * 10**6
_ADDRESS_SPACE_PER_CORE = 200 * 10**6  # the stacks and malloc arenas of threads
DEALLOCATION_TIMEOUT_SECONDS, _POLL_SECONDS = 2, 0.005


class Usage(NamedTuple):
    """Bytes in NumPy arrays, and bytes in JAX arrays on one device."""

    host: int = 0
    device: int = 0


class Budget(NamedTuple):
    """The bytes that a run may allocate. `device` is None if the device uses host memory."""

    host: int
    device: int | None

    @classmethod
    def measure(cls, device: Any) -> "Budget":
        """Return the free memory, minus a reserve for the compiler and for threads.

        The processes of a distributed run must choose the same tiles, so their budgets depend on
        the limits and not on the current usage.
        """
        statistics = device.memory_stats() or {}
        device_limit = statistics.get("bytes_limit") if device.platform != "cpu" else None
        if jax.process_count() > 1:
            return cls(min(read_limits().values()) * 3 // 4, device_limit)
        free = measure_free_memory()
        reserves = dict.fromkeys(free, COMPILER_BYTES)
        reserves["vms"] = COMPILER_BYTES + _ADDRESS_SPACE_PER_CORE * (psutil.cpu_count() or 1)
        host = min(max(size - reserves[kind], size // 2) for kind, size in free.items())
        return cls(host, device_limit and device_limit - statistics.get("bytes_in_use", 0))

    def compute_fractions(self, usage: Usage) -> tuple[float, float]:
        """Return `usage` as fractions of the host budget and of the device budget."""
        if self.device is None:
            return sum(usage) / max(self.host, 1), 0
        return usage.host / max(self.host, 1), usage.device / max(self.device, 1)

    def compute_reservations(self, usage: Usage) -> tuple[float, float]:
        """Return the fractions to reserve for a tile that may run concurrently with others.

        XLA's CPU runtime frees a call's temporary arrays only after it reports the results, so
        those of two consecutive calls can coexist. A tile too large for that reserves the whole
        budget, and must use `wait_for_deallocation`.
        """
        host, device = self.compute_fractions(usage)
        return min(2 * host, 1) if self.device is None else host, device

    @contextmanager
    def wait_for_deallocation(self, usage: Usage) -> Iterator[None]:
        """On exit, wait until the temporary arrays of a tile that runs alone on a CPU are freed."""
        if self.device is not None or 2 * sum(usage) <= self.host:
            yield
            return
        process = psutil.Process()
        threshold = process.memory_info().vms + sum(usage) // 4
        yield
        deadline = time.monotonic() + DEALLOCATION_TIMEOUT_SECONDS
        while process.memory_info().vms > threshold and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def can_hold(self, usage: Usage) -> bool:
        return max(self.compute_fractions(usage)) <= 1

    def check_usage(self, usage: Usage, subject: str, advice: str) -> None:
        """Raise ValueError with the size of `subject` if its `usage` exceeds the budget."""
        if self.device is None:
            check_allocation(sum(usage), self.host, subject, advice)
        else:
            check_allocation(usage.host, self.host, subject, advice)
            check_allocation(usage.device, self.device, subject, advice, "device memory")

    def subtract_usage(self, usage: Usage) -> "Budget":
        if self.device is None:
            return Budget(self.host - sum(usage), None)
        return Budget(self.host - usage.host, self.device - usage.device)


def check_allocation(size: int, free: int, subject: str, advice: str, kind: str = "memory") -> None:
    """Raise ValueError if the `size` of `subject` exceeds `free`, both in bytes."""
    if size > free:
        raise ValueError(
            f"{subject} would take about {size / 1e9:,.2f} GB of {kind}, and"
            f" {max(free, 0) / 1e9:,.2f} GB are available: {advice}"
        )


def read_limits() -> dict[str, int]:
    """Return the limits in bytes, keyed by the field of psutil's `memory_info` they bound."""
    limits = {"rss": psutil.virtual_memory().total}
    for line in CGROUP_FILE.read_text().splitlines() if CGROUP_FILE.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = Path(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                file = CGROUP_ROOT / controller / ancestor / _LIMIT_FILES[controller]
                with suppress(OSError, ValueError):  # the file is absent, or contains "max"
                    limits["rss"] = min(limits["rss"], int(file.read_text()))
    for kind, name in _RESOURCE_LIMITS.items():
        if hasattr(psutil, name):  # defined only where the OS enforces the limit
            limit, _ = psutil.Process().rlimit(getattr(psutil, name))
            limits |= {kind: limit} if limit != psutil.RLIM_INFINITY else {}
    return limits


def measure_free_memory() -> dict[str, int]:
    """Return each of `read_limits`, minus this process's current usage."""
    used = psutil.Process().memory_info()
    return {kind: limit - getattr(used, kind) for kind, limit in read_limits().items()}
