"""Compiler hints and options: everything that is specific to XLA or experimental in JAX.

If the installed JAX lacks `set_xla_metadata` or a compiler option, programs compile without it.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxmdp.core.programs import get_signature

try:
    from jax.experimental.xla_metadata import set_xla_metadata
except ImportError:
    set_xla_metadata = None

type OptionValue = bool | int | str

CPU_OPTIONS: dict[str, OptionValue] = {
    "xla_cpu_prefer_vector_width": 512,
    # A tile's operations are too small to gain from library calls or threads.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
    # Minima and maxima need not propagate NaN.
    "xla_cpu_enable_fast_min_max": True,
    # The first pass creates reduction windows that do not vectorise. The second spreads a tile
    # over cores that are already running other tiles.
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner",
}
# Autotuning selects kernels by timing them, so two processes could sum in different orders.
GPU_OPTIONS: dict[str, OptionValue] = {"xla_gpu_autotune_level": 0}
# For programs that take longer to compile than to run.
FAST_COMPILE_OPTIONS: dict[str, OptionValue] = {"xla_backend_optimization_level": 0}
MAX_TUNED_PROGRAMS = 96


def materialize[Tree](tree: Tree) -> Tree:
    """Force the arrays of `tree` into memory, so XLA does not recompute them in each consumer."""
    return lax.optimization_barrier(tree)


@jax.jit  # to trace and lower it once per shape
def prevent_fusion[Tree](tree: Tree) -> Tree:
    """`materialize` on a CPU only. On an accelerator, recomputing is cheaper than a launch."""
    return lax.platform_dependent(tree, cpu=lax.optimization_barrier, default=lambda tree: tree)


@partial(jax.jit, static_argnums=(1, 2, 3))
def reduce_inline(values: Array, operator: Callable, identity: float, axis: int) -> Array:
    """Reduce floats over `axis` in XLA's own code, even under a `jit` that lacks `CPU_OPTIONS`.

    XLA:CPU would pass a large reduction to a library, which is several times slower for a tile. It
    does not recognise an operator that has a barrier.
    """

    def reduce_with(operator: Callable, values: Array) -> Array:
        return lax.reduce(values, np.array(identity, values.dtype), operator, [axis % values.ndim])

    return lax.platform_dependent(
        values,
        cpu=partial(reduce_with, lambda *operands: materialize(operator(*operands))),
        default=partial(reduce_with, operator),
    )


def pack_words(first: Array, second: Array) -> Array:
    """Store two uint32 arrays in one, so that XLA:CPU computes them in one loop.

    It would otherwise compute what they share twice. The result is complex64, the only 64-bit dtype
    that needs no `jax_enable_x64`, and must not be used in arithmetic.
    """
    return materialize(lax.complex(first.view("float32"), second.view("float32")))


def unpack_words(packed: Array) -> tuple[Array, Array]:
    return packed.real.view("uint32"), packed.imag.view("uint32")


def compile_as_single_call[Result](loop: Callable[..., Result]) -> Callable[..., Result]:
    """Compile `loop` as one non-inlined XLA:CPU call, to avoid per-operation dispatch.

    `loop` must not contain a scatter or, in JAX 0.11, nested loops.
    """

    def call_loop(*arguments: Any) -> Any:
        results = jax.jit(loop)(*arguments)
        if set_xla_metadata is None:
            return results
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    return call_loop


def scan_as_single_kernel[Carry, Outputs](
    function: Callable[[Carry, Any], tuple[Carry, Outputs]], carry: Carry, inputs: Any
) -> tuple[Carry, Outputs]:
    """Run `lax.scan` as a single call on a CPU, and fully unrolled elsewhere.

    Unrolling saves kernel launches on a GPU, but would only add compile time on a CPU.
    """
    scan = partial(lax.scan, function)
    return lax.platform_dependent(
        carry, inputs, cpu=compile_as_single_call(scan), default=partial(scan, unroll=True)
    )


def repeat_unrolled[Inputs, Carry](
    function: Callable[[Inputs, Carry], Carry], inputs: Inputs, carry: Carry, count: int
) -> Carry:
    """Apply `function(inputs, carry)` `count` times: in a loop on a CPU, and unrolled elsewhere.

    The unrolled form needs no loop counter or copy, and joins the surrounding CUDA graph. Its
    barriers make XLA fuse, and therefore round, every application identically.
    """

    def run_loop(inputs: Inputs, carry: Carry) -> Carry:
        return lax.fori_loop(0, count, lambda _, carry: function(inputs, carry), carry)

    def run_unrolled(inputs: Inputs, carry: Carry) -> Carry:
        for _ in range(count):
            inputs, carry = materialize((inputs, carry))
            carry = function(inputs, carry)
        return materialize(carry)

    return lax.platform_dependent(inputs, carry, cpu=run_loop, default=run_unrolled)


def jit_tuned(function: Callable[..., Any], arguments: tuple, platform: str, **options: Any) -> Any:
    """Return `jax.jit(function, **options)` with the compiler options of `platform`.

    The result is cached by the structure, shapes and dtypes of `arguments`.
    """
    return make_program(function, get_signature(arguments), platform, **options)


@lru_cache(MAX_TUNED_PROGRAMS)
def make_program(
    function: Callable[..., Any], signature: tuple, platform: str, **options: Any
) -> Any:
    """Jit a new wrapper of `function`, whose executable is freed when this cache evicts it."""
    requested = {"cpu": CPU_OPTIONS, "gpu": GPU_OPTIONS}.get(platform, {})
    return jax.jit(
        partial(function), compiler_options=select_supported_options(requested), **options
    )


def select_supported_options(options: dict[str, OptionValue]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if _is_option_supported(name, value)}


def import_compilation_cache() -> Any:
    """Return JAX's private module of the persistent cache, or None if this JAX lacks it."""
    try:
        from jax._src import compilation_cache
    except ImportError:
        return None
    return compilation_cache


@cache
def _is_option_supported(name: str, value: OptionValue) -> bool:
    """Compile an empty program with the option, since XLA adds and removes options."""
    try:
        jax.jit(lambda: ()).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
