"""Array functions for a single run. They work on their own and under `jit`, `vmap` and `grad`.

Shapes use K for the number of arms and M for the number of agents.
"""

from jaxbandits.ops import bitsets, kernels, nystrom, search
from jaxbandits.ops.beta_quantile import compute_beta_quantile_score
from jaxbandits.ops.binomial import binomial, multinomial
from jaxbandits.ops.choice import (
    MAX_ARMS,
    NAN_CHOICE,
    CategoricalTable,
    add_at,
    count_true,
    draw_tie_order,
    find_first_in_order,
    find_first_max,
    find_first_true,
    indices,
    masked_argmax,
    masked_softmax,
    one_hot,
    sample_categorical,
    select,
    take,
    take_in_rows,
    update_at,
)
from jaxbandits.ops.counting import CompensatedSum, Tally, WideCounter, count_routed
from jaxbandits.ops.divergence import bernoulli_kl, bernoulli_kl_upper
from jaxbandits.ops.hints import fuse_loops
from jaxbandits.ops.indexing import gather, get_row, repeat_rows, scatter_add, set_changed_rows, set_row
from jaxbandits.ops.matrices import matmul
from jaxbandits.ops.random import RandomStream, run_key, threefry
from jaxbandits.ops.ridge import RidgeModel, compute_moments
from jaxbandits.ops.samplers import beta, beta_logit, sample_distinct
from jaxbandits.ops.tsallis import compute_tsallis_weights

__all__ = [
    "MAX_ARMS",
    "NAN_CHOICE",
    "CategoricalTable",
    "CompensatedSum",
    "RandomStream",
    "RidgeModel",
    "Tally",
    "WideCounter",
    "add_at",
    "bernoulli_kl",
    "bernoulli_kl_upper",
    "beta",
    "beta_logit",
    "binomial",
    "bitsets",
    "compute_beta_quantile_score",
    "compute_moments",
    "compute_tsallis_weights",
    "count_routed",
    "count_true",
    "draw_tie_order",
    "find_first_in_order",
    "find_first_max",
    "find_first_true",
    "fuse_loops",
    "gather",
    "get_row",
    "indices",
    "kernels",
    "masked_argmax",
    "masked_softmax",
    "matmul",
    "multinomial",
    "nystrom",
    "one_hot",
    "repeat_rows",
    "run_key",
    "sample_categorical",
    "sample_distinct",
    "scatter_add",
    "search",
    "select",
    "set_changed_rows",
    "set_row",
    "take",
    "take_in_rows",
    "threefry",
    "update_at",
]
