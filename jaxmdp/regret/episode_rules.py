"""Episode rules, which decide when a learner replans."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmdp.core.pytree import PyTreeConfig
from jaxmdp.regret.learner import UNLIMITED
from jaxmdp.validation import check_range, check_scalar


class EpisodeRule(PyTreeConfig):
    """Base class of episode rules. An episode ends at the first of three limits."""

    def budget(self, visits: Array, t: Array) -> ArrayLike:
        """Limit the visits of each state-action pair within an episode.

        Args:
            visits: The visit count of each state's action at the start of the episode, [S, B].
            t: The start time of the episode, [1, B].

        Returns:
            The maximum number of further visits, [S, B]. Unlimited by default.
        """
        return UNLIMITED

    def steps(self, t: Array, previous: Array) -> ArrayLike:
        """Limit the length of an episode.

        Args:
            t: The start time of the episode, [B].
            previous: The length of the previous episode, or 0 for the first, [B].

        Returns:
            The maximum number of steps, [B]. Unlimited by default.
        """
        return UNLIMITED

    def margin(self, t: Array) -> Array | None:
        """Limit how far the gain of the episode's policy may fall below the best gain.

        Args:
            t: The current time, [B].

        Returns:
            The maximum difference, [B], or None (the default) to skip this test. The test plans
            before every step, and is slow.
        """
        return None


@dataclass(frozen=True)
class Doubling(EpisodeRule):
    """The doubling trick: end when the next state-action pair has N ≥ max(1, 2 N(t_k))."""

    @property
    def name(self) -> str:
        return "DT"

    def budget(self, visits: Array, t: Array) -> Array:
        return jnp.maximum(visits, 1)


@dataclass(frozen=True)
class Vanishing(EpisodeRule):
    """The vanishing multiplicative rule.

    An episode ends when the next state-action pair has N > (1 + f(t_k)) max(1, N(t_k)).
    By default f(t) = min(1, scale log(1 + t)^log_power / t^power). The guarantees of Boone and
    Gaujal (2025) require f to be non-increasing.

    Attributes:
        scale: The factor of f, at least 0.
        power: The exponent of t, at least 0.
        log_power: The exponent of log(1 + t), in [-16, 16].
        f: A function into [0, 1], written with `jax.numpy`, that replaces the formula.
    """

    scale: ArrayLike = 1.0
    power: ArrayLike = 0.5
    log_power: ArrayLike = 0.5
    f: Callable[[Array], ArrayLike] | None = field(default=None, metadata={"static": True})

    @property
    def name(self) -> str:
        return "VM"

    def check(self) -> None:
        check_range("scale", self.scale, 0, np.inf)
        check_range("power", self.power, 0, np.inf)
        check_range("log_power", self.log_power, -16, 16)
        if self.f is None:
            return
        times = np.geomspace(1, 2e9, 256).round().astype(np.float32)
        try:
            with jax.ensure_compile_time_eval():
                values = jax.vmap(self.f)(jnp.asarray(times))
        except TypeError as error:
            raise ValueError("f must be a function of t, written with jax.numpy") from error
        for t, value in zip(times, np.asarray(values), strict=True):
            check_range(f"f({t:.0f}), which jnp.minimum(1, ...) can cap,", value, 0, 1)

    def compute_growth(self, t: Array) -> Array:
        """Evaluate f(t).

        Args:
            t: The start time of an episode.
        """
        t = jnp.asarray(t, jnp.float32)
        if self.f is not None:
            return jnp.vectorize(self.f)(t)
        scale, power, log_power = (
            check_scalar(name, getattr(self, name)) for name in ("scale", "power", "log_power")
        )
        return jnp.minimum(scale * jnp.log1p(t) ** log_power / t**power, 1)

    def budget(self, visits: Array, t: Array) -> Array:
        # Only the increase is computed in float32: (1 + f) N would round to the wrong integer.
        base = jnp.maximum(visits, 1)
        increase = jnp.float32(self.compute_growth(t)) * base.astype(jnp.float32)
        return base - visits + increase.astype(base.dtype) + 1


@dataclass(frozen=True)
class PerformanceTest(Doubling):
    """End when the policy's optimistic gain is more than ψ(t) below the best, or by doubling.

    ψ(t) = scale √(log(1 + t)/t). Before every step, both gains are recomputed to within ψ/10, or
    until their bounds show that the episode continues.

    Attributes:
        scale: The factor of ψ, positive.
    """

    scale: ArrayLike = 1.0

    @property
    def name(self) -> str:
        return "PT"

    def check(self) -> None:
        check_range("scale", self.scale, 0, np.inf, strict=True)

    def margin(self, t: Array) -> Array:
        t = jnp.asarray(t, jnp.float32)
        return check_scalar("scale", self.scale) * jnp.sqrt(jnp.log1p(t) / t)
