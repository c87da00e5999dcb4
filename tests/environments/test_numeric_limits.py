"""Discounted counts do not underflow, and integers that would overflow are rejected."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.delivery_buffer import Deliveries, DeliveryBuffer
from jaxbandits.algorithms.forgetting import Forgetting
from jaxbandits.processes.binding import bind_algorithm
from tests.environments.helpers import scan_final_metrics
from tests.helpers import create_bernoulli_environment, simulate_final_values

ENVIRONMENT = create_bernoulli_environment([0.3, 0.5, 0.6])


@pytest.mark.parametrize("discount", [0.5, 1e-30])
def test_discounted_counts_preserve_means_and_order_by_age(discount):
    means = np.float32([0.25, 0.75, 0.5, 1.0])

    @jax.jit
    def scan_rounds(means):
        forgetting = Forgetting(discount)

        def step(buffer, time):
            arm = jnp.minimum(time, 3)[None]
            deliveries = Deliveries(arm, means[arm], jnp.where(time < 4, 0, -1)[None])
            return buffer.schedule_deliveries(time, deliveries, forgetting).end_round(time, forgetting), None

        return jax.lax.scan(step, DeliveryBuffer.empty(5, float, 0, forgetting), jnp.arange(1000))[0].known

    known = scan_rounds(means)
    counts = np.asarray(known.counts)
    assert (np.diff(counts[:4], prepend=0) > 0).all()
    assert counts[4] == 0
    np.testing.assert_allclose(np.asarray(known.means)[:4], means, rtol=1000 * 2.0**-24)


def test_discounted_ucb_cycles_through_many_arms():
    """With a discount of 0.5, the bonus of the least recently pulled arm exceeds every other index."""
    environment = create_bernoulli_environment(np.linspace(0.1, 0.9, 200))
    (pulls,) = scan_final_metrics(jb.DiscountedUCB(0.5), environment, 600, 2, "arm_pulls")
    assert (pulls == 3).all()


def test_default_discount_skips_underflow_guard():
    spec = ENVIRONMENT.prepare(10).spec
    asynchronous_spec = ENVIRONMENT.replace(activity=jb.activity.Random(0.1)).prepare(10).spec
    assert not jb.DiscountedUCB().can_counts_underflow(spec)
    assert jb.DiscountedUCB(exploration=0).can_counts_underflow(spec)
    assert jb.DiscountedUCB().can_counts_underflow(asynchronous_spec)


class FirstArm(jb.Policy):
    until: int = 0

    def choose(self, view):
        return view.best(-view.arms.astype(float))


@pytest.mark.parametrize("value", [3 * 10**9, -(2**31) - 1, 10**30, np.array([0, 2**31]), {"a": (1, np.int64(2**40))}])
def test_simulate_rejects_integer_field_that_would_overflow(value):
    with pytest.raises(ValueError, match=r"FirstArm\.until holds .* outside the range of int32"):
        simulate_final_values(FirstArm(value), ENVIRONMENT, 10)


def test_integer_field_within_dtype_range_is_accepted():
    for value in 2**31 - 1, np.uint32(2**32 - 1):
        (process,) = bind_algorithm(FirstArm(value), [ENVIRONMENT.prepare(10)])
        assert process.algorithm.policy.until == value


@pytest.mark.parametrize("protocol", [jb.protocols.Broadcast(), jb.protocols.ToHolders()])
def test_simulate_rejects_traffic_that_would_overflow(protocol):
    with pytest.raises(ValueError, match="may send 4,999,900,000 scalars in one round"):
        simulate_final_values(jb.Cooperative(jb.UCB(), protocol), ENVIRONMENT.replace(num_agents=50_000), 10)
