import jax
import numpy as np
import pytest

from jaxiq.batching.threefry import folded_keys, random_bits

KEYS = {
    "typed": lambda: jax.random.key(12345),
    "raw": lambda: jax.random.PRNGKey(2**31 - 1),
    "rbg": lambda: jax.random.key(7, impl="rbg"),
}


@pytest.mark.parametrize("kind", KEYS)
def test_bits_and_keys_are_those_of_jax(kind):
    key, numbers = KEYS[kind](), np.int32([0, 1, 77, 2**31 - 1])
    np.testing.assert_array_equal(random_bits(key, (3, 7)), jax.random.bits(key, (3, 7), "uint32"))
    found, expected = (
        folded_keys(key, numbers),
        jax.vmap(jax.random.fold_in, (None, 0))(key, numbers),
    )
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(jax.random.key_data(found), jax.random.key_data(expected))
