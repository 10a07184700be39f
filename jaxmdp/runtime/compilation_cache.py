"""The persistent compilation cache, for the command line and for Python.

JAX's own cache writes entries in place and never replaces one, so a killed process or a full disk
leaves an entry that fails in every later run.
"""

import os
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import jax

from jaxmdp.core.xla import import_compilation_cache

DEFAULT_MAX_BYTES = 2**28
_JAX_MIN_COMPILE_SECONDS = 1.0  # JAX's default threshold for storing a program
_PREFIX, _CHECKSUM_BYTES = "jaxmdp-", 4


class CompilationCache:
    """JAX's `CacheInterface`, with a checksum per entry and least-recently-used eviction.

    Args:
        directory: Where the entries are stored.
        max_bytes: The limit on the total size of the files that match `pattern`.
        pattern: A glob of the files that may be evicted.
    """

    def __init__(self, directory: Path, max_bytes: int, pattern: str) -> None:
        # JAX reads `_path`.
        self._path, self._max_bytes, self._pattern = directory, max_bytes, pattern
        self._free_bytes = 0  # to write before the next eviction, which scans the directory

    def get(self, key: str) -> bytes | None:
        """Return None for a missing or damaged entry, which JAX then compiles and `put`s."""
        path = self._get_entry_path(key)
        with suppress(OSError):
            entry = path.read_bytes()
            value = entry[_CHECKSUM_BYTES:]
            if value and entry[:_CHECKSUM_BYTES] == _compute_checksum(value):
                with suppress(OSError):
                    os.utime(path)
                return value
        return None

    def put(self, key: str, value: bytes) -> None:
        """Replace the entry atomically. A failed write only costs a later compilation."""
        with (
            suppress(OSError),
            tempfile.NamedTemporaryFile(
                prefix=_PREFIX, suffix="-cache", dir=self._path, delete_on_close=False
            ) as file,
        ):
            file.write(_compute_checksum(value) + value)
            file.close()
            os.replace(file.name, self._get_entry_path(key))
        self._free_bytes -= _CHECKSUM_BYTES + len(value)
        if self._free_bytes < 0:
            self._evict_entries()

    def _evict_entries(self) -> None:
        """Delete the least recently used entries, until a tenth of the size limit is free."""
        self._free_bytes = self._max_bytes // 10
        entries, total_bytes = [], self._free_bytes
        for path in self._path.glob(self._pattern):
            with suppress(OSError):  # another process has evicted it
                file_status = path.stat()
                entries.append((file_status.st_mtime_ns, file_status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            total_bytes += size
            if total_bytes > self._max_bytes:
                with suppress(OSError):
                    path.unlink()

    def _get_entry_path(self, key: str) -> Path:
        return self._path / f"{_PREFIX}{key}-cache"


def enable_compilation_cache() -> Path | None:
    """Store compiled programs on disk, so that later processes do not compile them again.

    Call it before the first simulation. JAX has one cache per process, so it also stores programs
    other than jaxmdp's. The command line uses the same cache: `~/.cache/jaxmdp`, or `jaxmdp` under
    `XDG_CACHE_HOME`, limited to 256 MiB. A damaged entry is compiled again and replaced.

    JAX's settings `jax_compilation_cache_dir`, `jax_compilation_cache_max_size` and
    `jax_enable_compilation_cache` move, resize and disable the cache.

    Returns:
        The cache's directory. None if the cache is disabled, if it is a bucket such as `gs://`,
        which JAX manages, or if the directory cannot be created.
    """
    settings, compilation_cache = jax.config.values, import_compilation_cache()
    user_directory = settings["jax_compilation_cache_dir"]
    max_bytes = settings["jax_compilation_cache_max_size"]
    is_enabled = settings["jax_enable_compilation_cache"] and user_directory != "" and max_bytes
    if compilation_cache is None or not is_enabled:
        return None
    if settings["jax_persistent_cache_min_compile_time_secs"] == _JAX_MIN_COMPILE_SECONDS:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "://" in (user_directory or ""):
        return None
    try:
        directory = Path(user_directory or _get_default_directory()).expanduser().absolute()
        directory.mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # RuntimeError: the user has no home directory
        return None
    max_bytes = DEFAULT_MAX_BYTES if max_bytes < 0 else max_bytes
    # A directory that the user chose may hold other programs' entries.
    pattern = f"{_PREFIX}*-cache" if user_directory else "*-cache"
    cache = CompilationCache(directory, max_bytes, pattern)
    get_other_cache = compilation_cache.get_file_cache
    # JAX has no public hook. If it stops calling this one, its own cache is used.
    compilation_cache.get_file_cache = lambda path: (
        (cache, path) if path == str(directory) else get_other_cache(path)
    )
    jax.config.update("jax_compilation_cache_dir", str(directory))
    compilation_cache.reset_cache()  # JAX may already have opened its own
    return directory


def _get_default_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxmdp")


def _compute_checksum(value: bytes) -> bytes:
    return zlib.crc32(value).to_bytes(_CHECKSUM_BYTES)
