"""How the batches of a trial differ from those of other jobs. A search runs many short trials of one problem."""

import math

import jax

from jaxbandits.engine.backends.cuda.backend import CudaBackend
from jaxbandits.engine.process import Process
from jaxbandits.engine.runtime.batch import Batch
from jaxbandits.ops.search import Plan
from jaxbandits.processes.best_arm import BestArmProcess

_SHARED_WALK_STEPS = 128
"""A `Plan.most_steps` that covers every grid size, for failure probabilities down to 1e-19."""
_INSTRUCTIONS_PER_LAUNCH = 10**8
"""The limit for a thread in a trial's first launch, by the cost model. Ctrl-C takes effect only between launches."""


def generalize_process(process: Process) -> Process:
    """Return an equivalent process whose buffer sizes do not depend on the values of a best-arm algorithm's fields."""

    def widen_plan(node: object) -> object:
        return node.replace(most_steps=max(node.most_steps, _SHARED_WALK_STEPS)) if isinstance(node, Plan) else node

    if not isinstance(process, BestArmProcess):
        return process
    return process.replace(learner=jax.tree.map(widen_plan, process.learner, is_leaf=lambda n: isinstance(n, Plan)))


def find_forced_varies(process: Process) -> list[bool]:
    """Return, for each leaf, whether to compile it as varying between runs even if it does not in this trial.

    The tables of a best-arm learner are step functions of the parameters, so other ones differ in every trial. Each
    combination would be a separate program.
    """
    is_best_arm = isinstance(process, BestArmProcess)
    learner_key = jax.tree_util.GetAttrKey("learner")
    return [is_best_arm and path[0] == learner_key for path, _ in jax.tree.leaves_with_path(process)]


def extend_first_launch(batch: Batch) -> None:
    """On CUDA, let the first launch take many steps. By default it is short, and its time sets the next budget."""
    if isinstance(batch.backend, CudaBackend):
        kernel = batch.backend.generate_sources(batch.traced).advance
        concurrent_blocks = kernel.geometry.blocks_per_multiprocessor * batch.backend.target.multiprocessor_count
        wave_count = math.ceil(len(batch.run_numbers) / kernel.geometry.runs_per_block / concurrent_blocks)
        batch.first_step_budget = math.ceil(_INSTRUCTIONS_PER_LAUNCH / wave_count / (kernel.step_instruction_count + 1))
