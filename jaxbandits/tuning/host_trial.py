"""Running a trial as a job of the engine, on all cores or devices."""

from collections.abc import Sequence

import numpy as np

from jaxbandits.processes.binding import BestArmBinder
from jaxbandits.serialization.encode import Provenance, get_default_label
from jaxbandits.simulation.cases import Binder, BoundCases, Case
from jaxbandits.simulation.instances import Instances
from jaxbandits.simulation.job import create_plan, execute_plan
from jaxbandits.simulation.options import JobOptions
from jaxbandits.tuning.problem import Curves, Problem, Trial


def run_host_trial(
    problem: Problem,
    trial: Trial,
    options: JobOptions,
    *,
    instance_seed: int | None = None,
    skips_invalid: bool = False,
) -> Curves:
    """Run all variants of a trial as one job.

    Args:
        problem: The algorithm and environments, without traced values.
        trial: The variants.
        options: The seed and the hardware. The trial determines the run numbers.
        instance_seed: The seed for drawing instances. By default, `options.seed`.
        skips_invalid: Whether a variant with invalid values gives NaN instead of raising a ValueError.
    """
    seed = options.seed if instance_seed is None else instance_seed
    valid_indices: Sequence[int] = range(trial.variant_count)
    try:
        bound, binder = _bind_variants(problem, trial, valid_indices, seed, options.run_count)
    except ValueError:
        if not skips_invalid:
            raise
        valid_indices = [index for index in valid_indices if _is_valid(problem, trial, index, seed, options.run_count)]
        if not valid_indices:
            return {name: np.full((trial.variant_count, 1, trial.run_count, 1), np.nan) for name in problem.metrics}
        bound, binder = _bind_variants(problem, trial, valid_indices, seed, options.run_count)
    provenance = _create_provenance(problem, trial, options.seed) if options.needs_job_identity else None
    plan = create_plan(bound, problem.get_recording_times(trial), options, provenance=provenance)

    data = execute_plan(plan, options)

    if isinstance(binder, BestArmBinder):
        # A run that its budget ends may have used few pulls, but would have needed more than the whole budget.
        budgets = np.asarray(binder.budgets)[bound.get_process_table()]
        outputs = {"pulls": np.where(data.is_found, data.arm_pulls.values.sum(-1), budgets)[..., None]}
    else:
        outputs = {name: data[name].values for name in (*problem.metrics, *trial.probe_outputs)}
    curves = {}
    for name, values in outputs.items():
        values = values.reshape(len(valid_indices), -1, *values.shape[1:])
        curves[name] = np.full((trial.variant_count, *values.shape[1:]), np.nan)
        curves[name][list(valid_indices)] = values
    return curves


def _bind_variants(
    problem: Problem, trial: Trial, indices: Sequence[int], seed: int, min_run_count: int
) -> tuple[BoundCases, Binder]:
    """Bind a case for each environment of each variant in `indices`.

    Unless the trial varies the environments, it uses their cached instances, drawn for at least `min_run_count` runs.
    """
    variants = [(problem.select_variant(trial.values, index), int(trial.first_runs[index])) for index in indices]
    shares_environments = variants[0][0].environments is problem.environments
    if shares_environments:
        instances = problem.get_instances(seed, max(min_run_count, trial.first_runs.max() + trial.run_count))
    else:
        environment_variants = [
            environment
            for variant, first_run in variants
            for environment in variant.create_environment_variants(range(first_run, first_run + trial.run_count))
        ]
        instances = Instances.from_variants(environment_variants, seed, range(trial.run_count))
    label, cases = get_default_label(problem.algorithm), list[Case]()
    for variant, first_run in variants:
        for environment_index in range(len(problem.environments)):
            variant_index = environment_index if shares_environments else len(cases)
            cases.append(Case(label, variant.algorithm, variant_index, first_run, problem.horizon))
    binder = problem.create_binder(trial.probe)
    return BoundCases.from_cases(cases, trial.run_count, instances, binder), binder


def _is_valid(problem: Problem, trial: Trial, index: int, seed: int, min_run_count: int) -> bool:
    try:
        _bind_variants(problem, trial, [index], seed, min_run_count)
    except ValueError:
        return False
    return True


def _create_provenance(problem: Problem, trial: Trial, seed: int) -> Provenance:
    return Provenance.from_arguments(
        {
            "horizon": problem.horizon,
            "algorithm": problem.algorithm,
            "environment": problem.environments,
            "values": list(trial.values.values()),
            "seed": seed,
            "first runs": trial.first_runs,
            "runs": trial.run_count,
            "budget": problem.budget,
        }
    )
