"""The instances of a job: its environments, validated and prepared, and padded to a common shape."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeGuard

import jax
import numpy as np

from jaxbandits.core.pytree import count_bytes, has_user_code
from jaxbandits.core.sweep import validate_labels
from jaxbandits.core.types import PyTree
from jaxbandits.engine import devices
from jaxbandits.environments.environment import Instance
from jaxbandits.environments.random_specs import has_unseeded_random_spec, sample_random_specs
from jaxbandits.ops import RandomStream, run_key
from jaxbandits.ops.random import split_seed
from jaxbandits.processes.best_arm import BestArmInstance
from jaxbandits.processes.binding import prepare_instance
from jaxbandits.processes.link_metrics import enable_link_metrics
from jaxbandits.processes.metrics import Metric

type AnyInstance = Any
"""An `Instance`, a `ContextualInstance` or a `BestArmInstance`. All instances of one job have the same class."""

LABEL_FIELDS = {"agent": "labels", "arm": "arm_labels"}
"""For each axis of an instance, the field that holds its labels."""
_OVERHEAD_BYTES_PER_INSTANCE = 8_000


class EnvironmentVariant(NamedTuple):
    """An environment without sweeps, or a function from a key to one."""

    name: str
    """The prefix of its error messages. It may be empty."""
    environment: PyTree
    horizon: int | None
    """None for best-arm identification."""
    run_numbers: range | None = None
    """The runs for which it is drawn, if they are not those of the job."""
    first_environment: object = None
    """What the function has already returned for the first of those runs, if it has been called."""

    def has_setting(self, name: str) -> bool:
        """Return whether the environment, or the first one that the function has returned, sets the field `name`."""
        return bool(getattr(self.first_environment or self.environment, name, None))


@dataclasses.dataclass(frozen=True)
class Instances:
    """The prepared instances of some environment variants. A variant has one instance, or draws one per run."""

    unpadded: list[AnyInstance]
    padded: list[AnyInstance]
    shapes: np.ndarray
    """[instance, 2]: the numbers of agents and arms, without padding."""
    indices: list[np.ndarray]
    """For each variant, indices into `padded` and `unpadded`: one for all runs, or one per run."""
    first_runs: list[int]
    """For each variant, the run number of its first index."""
    is_drawn: bool
    """Whether any variant draws an instance per run."""
    has_user_metrics: bool

    @classmethod
    def from_variants(
        cls,
        variants: Sequence[EnvironmentVariant],
        seed: int,
        run_numbers: range,
        metrics: Sequence[tuple[str, Metric]] = (),
    ) -> Self:
        """Validate and prepare the instances of all variants."""
        instances: list[AnyInstance] = []
        indices, drawn_flags = [], [is_drawn_per_run(variant.environment) for variant in variants]
        runs_by_variant = [variant.run_numbers or run_numbers for variant in variants]
        draw_count = sum(len(runs) for runs, is_drawn in zip(runs_by_variant, drawn_flags, strict=True) if is_drawn)
        for variant, runs, is_drawn in zip(variants, runs_by_variant, drawn_flags, strict=True):
            if is_drawn:
                new_instances = _draw_instances(variant, seed, runs, draw_count - len(instances))
            else:
                new_instances = [_prepare_instance(variant)]
            indices.append(len(instances) + np.arange(len(new_instances)))
            instances += new_instances
        if len(set(map(type, instances))) > 1:
            raise TypeError("environment mixes Environment and ContextualEnvironment, but no algorithm runs on both")
        shapes = np.array([instance.spec.shape for instance in instances])
        max_shape = shapes.max(axis=0).tolist()
        padded = [instance.pad(*max_shape) for instance in instances]
        if isinstance(instances[0], Instance):
            padded = enable_link_metrics(padded, metrics)
        first_runs = [runs.start for runs in runs_by_variant]
        return cls(instances, padded, shapes, indices, first_runs, any(drawn_flags), has_user_code(metrics))

    def get_indices(self, variant_index: int, first_run: int, run_count: int) -> np.ndarray:
        """Return the instance indices of a variant for consecutive runs: one for all of them, or one per run."""
        indices, start = self.indices[variant_index], first_run - self.first_runs[variant_index]
        return indices if len(indices) == 1 else indices[start : start + run_count]

    def select(self, algorithm: object, indices: Iterable[int]) -> list[AnyInstance]:
        """Return instances for `algorithm`. User code may read array shapes, so it gets instances without padding."""
        # A `BestArmInstance` pads only its outputs.
        if (self.shapes == self.shapes[0]).all() or isinstance(self.padded[0], BestArmInstance):
            return [self.padded[index] for index in indices]
        is_user_defined = self.has_user_metrics or has_user_code(algorithm)
        return [
            self._get_unpadded(index) if is_user_defined or has_user_code(self.unpadded[index]) else self.padded[index]
            for index in indices
        ]

    def get_axis_labels(self) -> dict[str, Sequence[Hashable]]:
        """Return the labels of the first instance's agents and arms, by axis."""
        return {
            axis: validate_labels(axis, getattr(self.padded[0], field, None) or range(size))
            for (axis, field), size in zip(LABEL_FIELDS.items(), self.shapes[0], strict=True)
        }

    def _get_unpadded(self, index: int) -> AnyInstance:
        instance = self.unpadded[index]
        if not isinstance(instance, Instance):
            return instance
        return instance.replace(spec=instance.spec.replace(recorded_links=self.padded[index].spec.recorded_links))


def is_environment_function(environment: object) -> TypeGuard[Callable[[jax.Array], PyTree]]:
    """Return whether `environment` is a function from a key to an environment."""
    return callable(environment) and not isinstance(environment, type)


def is_drawn_per_run(environment: object) -> bool:
    """Return whether each run gets a new instance of `environment`."""
    return is_environment_function(environment) or has_unseeded_random_spec(environment)


def derive_instance_key(seed_words: jax.Array, run_number: jax.Array) -> jax.Array:
    """Return the key from which a run draws its instance. Both arguments may be traced."""
    return RandomStream.from_key(run_key(seed_words, run_number), "instance").key()


def derive_instance_keys(seed: int, run_numbers: Sequence[int]) -> jax.Array:
    """Return the `derive_instance_key` of each run, on the CPU."""
    with _use_cpu():
        return _derive_keys_jitted(split_seed(seed), np.array(run_numbers, np.uint32))


_derive_keys_jitted = jax.jit(jax.vmap(derive_instance_key, (None, 0)))


def _use_cpu() -> contextlib.AbstractContextManager[object]:
    """Make the CPU the default device. A GPU takes longer to launch a small draw than a CPU takes to compute it."""
    return jax.default_device(jax.local_devices(backend="cpu")[0])


def _prepare_instance(variant: EnvironmentVariant, entropy: Sequence[int] = ()) -> AnyInstance:
    """Prepare a variant whose environment is not a function, and prefix errors with the variant's name."""
    try:
        environment = sample_random_specs(variant.environment, entropy) if entropy else variant.environment
        if variant.horizon is None:
            return BestArmInstance.from_environment(environment)
        return prepare_instance(environment, variant.horizon)
    except (TypeError, ValueError) as error:
        if not variant.name or type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(f"{variant.name}: {error}") from error


def _draw_instances(
    variant: EnvironmentVariant, seed: int, run_numbers: range, remaining_count: int
) -> list[AnyInstance]:
    """Draw one instance per run. After the first, check that `remaining_count` such instances fit in memory."""
    instances, source = [], variant.environment
    with _use_cpu(), jax.ensure_compile_time_eval():
        keys = derive_instance_keys(seed, run_numbers)
        key_words = np.asarray(jax.random.key_data(keys)).tolist()
        for index, (run, entropy) in enumerate(zip(run_numbers, key_words, strict=True)):
            if index == 0 and variant.first_environment is not None:
                environment = variant.first_environment
            else:
                environment = source(keys[index]) if callable(source) else source
            name = f"{variant.name or 'the environment'} drawn for run {run}"
            instances.append(_prepare_instance(EnvironmentVariant(name, environment, variant.horizon), entropy))
            if index == 0:
                # Each instance is stored three times: as drawn, padded, and stacked in its batch.
                byte_count = remaining_count * (3 * count_bytes(instances[0]) + _OVERHEAD_BYTES_PER_INSTANCE)
                subject = f"drawing an environment for each of runs={len(run_numbers):,}"
                devices.validate_host_memory(byte_count, subject, "use fewer runs at a time")
    return instances
