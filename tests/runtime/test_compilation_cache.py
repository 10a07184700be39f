import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.runtime.compilation_cache import DEFAULT_MAX_BYTES, CompilationCache

SCRIPT = """
import jax, jaxmdp, numpy
settings = dict(jax.config.values)
enable_compilation_cache = jaxmdp.enable_compilation_cache
assert jax.config.values == settings
enable_compilation_cache()
jax.monitoring.register_event_listener(lambda event, **_: print(event))
assert jax.jit(lambda x: x + 1)(numpy.int32(1)).item() == 2
"""


@pytest.fixture
def restored_settings():
    settings = {name: value for name, value in jax.config.values.items() if "_cache" in name}
    yield
    for name, value in settings.items():
        jax.config.update(name, value)
    jm.enable_compilation_cache()


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda x: x[:4], lambda x: x[:-1], lambda x: x[:-1] + b"?"]
)
@pytest.mark.quick
def test_cache_misses_and_replaces_damaged_entry(tmp_path, damage):
    cache = CompilationCache(tmp_path, 1000, "*-cache")
    cache.put("key", b"program")
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("key") is None
    cache.put("key", b"program")
    assert cache.get("key") == b"program"


@pytest.mark.quick
def test_cache_evicts_least_recently_used_matching_entry(tmp_path):
    (tmp_path / "other-cache").write_bytes(bytes(1000))
    cache = CompilationCache(tmp_path, 250, "jaxmdp-*-cache")
    for timestamp, key in enumerate("ab"):
        cache.put(key, bytes(100))
        os.utime(tmp_path / f"jaxmdp-{key}-cache", (timestamp, timestamp))
    cache.get("a")
    cache.put("c", bytes(100))
    assert sorted(os.listdir(tmp_path)) == ["jaxmdp-a-cache", "jaxmdp-c-cache", "other-cache"]


@pytest.mark.quick
def test_cache_stays_within_limit_and_rarely_scans_directory(tmp_path, monkeypatch):
    cache, patterns, glob = CompilationCache(tmp_path, 10_000, "*-cache"), [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda self, x: patterns.append(x) or glob(self, x))
    for key in range(150):
        cache.put(str(key), bytes(96))
        assert len(os.listdir(tmp_path)) <= 100
    assert len(os.listdir(tmp_path)) >= 90 and len(patterns) <= 15


def test_enable_compilation_cache_repairs_truncated_entry_and_limits_size(tmp_path):
    environment = {name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def count_cache_hits():
        command = [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout.count("cache_hits")

    assert count_cache_hits() == 0
    (entry,) = (tmp_path / "jaxmdp").iterdir()
    os.truncate(entry, entry.stat().st_size // 2)
    with entry.with_name("oversized-cache").open("wb") as file:
        file.truncate(DEFAULT_MAX_BYTES + 1)
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    assert list(entry.parent.iterdir()) == [entry]


def test_enable_compilation_cache_does_nothing_without_private_jax_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax._src", None)  # makes an import from it fail
    settings = dict(jax.config.values)
    assert jm.enable_compilation_cache() is None
    assert jax.config.values == settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("jax_enable_compilation_cache", False),
        ("jax_compilation_cache_max_size", 0),
        ("jax_compilation_cache_dir", ""),
        ("jax_compilation_cache_dir", "mock://bucket"),
        ("jax_compilation_cache_dir", f"{__file__}/not_a_directory"),
    ],
    ids=["disabled", "zero_size", "empty_path", "remote", "invalid_path"],
)
def test_enable_compilation_cache_keeps_disabled_or_unusable_cache(name, value, restored_settings):
    jax.config.update(name, value)
    settings = dict(jax.config.values)
    assert jm.enable_compilation_cache() is None
    assert jax.config.values == settings


def test_enable_compilation_cache_replaces_open_cache_and_keeps_foreign_entries(
    tmp_path, restored_settings
):
    jax.jit(lambda x: x + 2)(np.int32(1))  # opens the tests' own cache
    (tmp_path / "foreign-cache").write_bytes(bytes(10**6))
    jax.config.update("jax_enable_compilation_cache", True)
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    jax.config.update("jax_compilation_cache_max_size", 10**5)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 1.0)  # JAX's default
    assert jm.enable_compilation_cache() == tmp_path
    jax.jit(lambda x: x + 3)(np.int32(1))
    names = sorted(path.name.partition("-")[0] for path in tmp_path.glob("*-cache"))
    assert names == ["foreign", "jaxmdp"]
