import pytest

from tests.cuda.helpers import LANE_COUNTS, run_kernel
from tests.engine.random_programs import create_function, create_inputs
from tests.helpers import assert_leaves_close, mark_slow, run_jitted


@pytest.mark.parametrize("seed", [*range(6), *map(mark_slow, range(6, 100))])
def test_a_random_program_gives_exactly_what_jit_gives(gpu, seed):
    function, inputs = create_function(seed), create_inputs(seed, run_count=12)
    expected = run_jitted(function, inputs)
    for lane_count in LANE_COUNTS[seed % 2 :: 2]:
        assert_leaves_close(run_kernel(gpu, function, inputs, lane_count), expected, tolerance=0)
