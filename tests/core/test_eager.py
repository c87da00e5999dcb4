import jax
import jax.numpy as jnp

from jaxbandits.core.eager import suspend_tracing
from jaxbandits.core.validation import is_traced


def test_operations_are_eager_only_while_tracing_is_suspended():
    def function():
        with suspend_tracing():
            assert int(jnp.arange(3)[-1]) == 2
        assert is_traced(jnp.arange(3))

    jax.eval_shape(function)
