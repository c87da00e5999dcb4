"""The benchmark's baseline loops simulate the same algorithms as the library."""

import numba
import numpy as np
import pytest

import jaxbandits as jb
from scripts.benchmark.rows import ROWS
from tests.helpers import assert_mean

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    [
        "uniform",
        "discounted UCB",
        "sliding-window UCB",
        "one-bit mean",
        "QuBan",
        "DPE2",
        "GosInE",
        "UCB-TCOM",
        "RCL",
        "coop-UCB2",
        "DDUCB",
        "Dec_UCB",
        "PF-UCB",
        "Fed1-UCB",
        "Exp3-Coop",
        "matched quantile",
        "QPAC",
        "quantile elimination",
    ],
)
def test_a_baseline_loop_has_the_same_mean_pulls(name):
    row, runs, generator = ROWS[name](), 64, np.random.default_rng(0)
    loop = numba.njit(row.reference)
    outputs = [loop(generator, *row.arguments) for _ in range(runs)]
    expected = np.array([output[0] if isinstance(output, tuple) else output for output in outputs])
    options = {} if row.horizon is None else {"horizon": row.horizon}
    actual = (jb.simulate if options else jb.identify)(
        row.algorithm, row.environment, runs=runs, **options
    ).data.arm_pulls[0]
    for arm in (0, -1):
        assert_mean(actual[:, arm], expected[:, arm].mean(), expected[:, arm].std(ddof=1) / np.sqrt(runs))
