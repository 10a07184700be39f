"""A JAX without an experimental module or a compiler option still runs every program."""

import importlib.util
import sys

import chex
import jax
import numpy as np
import pytest

from jaxmdp.core import xla
from jaxmdp.core.arrays import max_axis, min_axis, sum_axis

pytestmark = pytest.mark.quick


def test_scan_as_single_kernel_runs_without_xla_metadata(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.experimental.xla_metadata", None)  # import now raises
    spec = importlib.util.spec_from_file_location("xla_without_metadata", xla.__file__)
    xla_without_metadata = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(xla_without_metadata)

    def add_value(total, value):
        return total + value, total

    for module, has_hint in [(xla, True), (xla_without_metadata, False)]:
        scan = jax.jit(module.scan_as_single_kernel, static_argnums=0)
        lowered = scan.lower(add_value, np.int32(0), np.arange(4, dtype=np.int32))
        total, prefix_sums = scan(add_value, np.int32(0), np.arange(4, dtype=np.int32))
        assert total == 6 and prefix_sums.tolist() == [0, 0, 1, 3]
        if jax.default_backend() == "cpu":
            assert ("xla_cpu_small_call" in lowered.as_text()) == has_hint


@pytest.mark.parametrize(
    ("platform", "options"), [("cpu", xla.CPU_OPTIONS), ("gpu", xla.GPU_OPTIONS)]
)
def test_jit_tuned_drops_only_unknown_options(platform, options, monkeypatch):
    expected_options, passed_options, jit = dict(options), [], jax.jit

    def record_options(function, **keywords):
        passed_options.append(keywords.get("compiler_options"))
        return jit(function, **keywords)

    monkeypatch.setitem(options, "xla_nonexistent_option", True)
    monkeypatch.setattr(jax, "jit", record_options)
    program = xla.jit_tuned(lambda value: value + 1, (1,), platform)
    assert program(1) == 2
    assert passed_options[-1] == expected_options


def test_jit_tuned_traces_once_per_signature():
    chex.clear_trace_counter()
    double = chex.assert_max_traces(lambda values: 2 * values, n=2)
    for values in (np.zeros(2), np.ones(2), np.ones(3), np.zeros(3)):
        program = xla.jit_tuned(double, (values,), jax.default_backend())
        np.testing.assert_array_equal(program(values), 2 * values)


@pytest.mark.parametrize("shape", [(4, 4, 15, 17), (20, 4, 20, 64)])
def test_reductions_call_no_library_under_default_options(shape):
    values = np.float32(np.random.default_rng(0).integers(-99, 99, shape))
    program = jax.jit(lambda x: (sum_axis(x, 2), max_axis(x, -2), min_axis(x)))
    assert "__ynn_fusion" not in program.lower(values).compile().as_text()
    chex.assert_trees_all_equal(program(values), (values.sum(2), values.max(2), values.min(0)))
