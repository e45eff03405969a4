import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxiq.records import InputError
from jaxiq.systems import poisson_counts
from jaxiq.systems.poisson import _quantile

KEY = jax.random.key(0)
MEANS = np.array([1e-3, 0.3, 4, 39.9, 40.1, 500, 3e5, 1e6, 1e7, 1e9])


def test_the_variance_equals_the_mean_at_every_rate():
    n = 40_000
    counts = np.asarray(poisson_counts(KEY, np.tile(MEANS, (n, 1))), float)
    assert (counts == np.round(counts)).all()
    assert (abs(counts.mean(0) - MEANS) < 4 * np.sqrt(MEANS / n)).all()
    assert (abs(counts.var(0) / MEANS - 1) < 4 * np.sqrt((2 + 1 / MEANS) / n)).all()


def test_the_distribution_function_is_poissons():
    bits = np.concatenate([np.arange(0, 2**32, 2**15), [2**32 - 1]]).astype(np.uint32)
    level = 1 - (bits[:, None] + 0.5) / 2**32
    grid = np.broadcast_arrays(bits[:, None], MEANS[:8].astype(np.float32))
    counts = np.asarray(jax.jit(_quantile)(*grid), float)
    assert (level - stats.poisson.cdf(counts, grid[1])).max() < 2e-5
    assert (stats.poisson.cdf(counts - 1, grid[1]) - level).max() < 2e-5
    assert (counts[0] <= stats.poisson.isf(1e-11, MEANS[:8])).all()
    assert (counts[-1] >= stats.poisson.ppf(1e-8, MEANS[:8])).all()


def test_summed_tails_are_right_in_proportion():
    bits = np.geomspace(16, 2**31, 200).astype(np.uint32)[:, None]
    tail, means = (bits + 0.5) / 2**32, np.geomspace(1e-7, 40, 90).astype(np.float32)
    counts = np.asarray(jax.jit(_quantile)(*np.broadcast_arrays(bits, means)), float)
    assert (stats.poisson.sf(counts, means) < 1.02 * tail).all()
    assert (stats.poisson.sf(counts - 1, means) > 0.999 * tail).all()


def test_bad_means_are_refused_or_nan():
    means = np.array([np.inf, np.nan, -1, 0], np.float32)
    np.testing.assert_array_equal(jax.jit(poisson_counts)(KEY, means), [np.nan] * 3 + [0])
    for mean in means[:3]:
        with pytest.raises(InputError):
            poisson_counts(KEY, mean)


def test_the_gradient_of_a_sampled_loss_is_that_of_its_expectation():
    def loss(mean):
        return (poisson_counts(KEY, jnp.broadcast_to(mean, (100_000, 3))) ** 2).mean(0).sum()

    means = np.array([0.2, 3, 100], np.float32)
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(means), 2 * means + 1, rtol=0.04)


@pytest.mark.parametrize("size", [1, 64, 700])
def test_one_mean_for_all_gives_the_same_counts_however_it_is_compiled(size):
    def counts(mean):
        return poisson_counts(KEY, jnp.full(size, mean))

    def with_gradient(mean):
        return jax.grad(lambda mean: (counts(mean).sum(), counts(mean)), has_aux=True)(mean)[1]

    means = np.float32([0, 1e-3, 2.9, 3.1, 10, 25, 39.99, 40, 41])
    tails = (np.asarray(jax.random.bits(KEY, (size,), "uint32")) + 0.5) / 2**32
    expected = np.nan_to_num(stats.poisson.isf(tails, means[:, None]))
    np.testing.assert_array_equal(jax.jit(jax.vmap(counts))(means), expected)
    for function in map(jax.jit, (counts, with_gradient)):
        np.testing.assert_array_equal([function(mean) for mean in means], expected)
    np.testing.assert_array_equal(jax.jit(lambda: counts(25.0))(), expected[5])
