import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxiq.records import InputError
from jaxiq.systems import PhotonCounter

LAWS = [{"law": "poisson"}, {"law": "binomial", "trials": 20}, {"law": "geometric"}]


def test_the_tables_are_the_papers_figure_2():
    counts = range(15)
    expected = [
        [math.exp(-4) * 4**k / math.factorial(k) for k in counts],
        [math.comb(20, k) * 0.2**k * 0.8 ** (20 - k) for k in counts],
        [0.2 * 0.8**k for k in counts],
    ]
    for law, row in zip(LAWS, expected, strict=True):
        np.testing.assert_allclose(PhotonCounter(8, 0.5, **law).channel([1.0])[0, :15], row)
        limited = PhotonCounter(8, 0.5, max_count=1, **law).channel(2)
        np.testing.assert_allclose(limited, [[1, 0], [row[0], 1 - row[0]]])


@pytest.mark.parametrize("photons", [0, 1e-9, 0.3, 20, 1e4])
@pytest.mark.parametrize("law", ["poisson", "binomial", "geometric"])
def test_no_tail_is_cut(law, photons):
    trials = 10_000 if law == "binomial" else None
    table = PhotonCounter(photons, law=law, trials=trials).channel(3)
    np.testing.assert_allclose(table.sum(1), 1, rtol=1e-9)
    means = table @ np.arange(table.shape[1])
    np.testing.assert_allclose(means, [0, photons / 2, photons], rtol=1e-6)


@pytest.mark.parametrize("law", LAWS)
def test_samples_follow_the_table(law):
    counter = PhotonCounter(6.0, max_count=9, **law)
    counts = np.asarray(counter.sample(jax.random.key(0), np.tile([0.0, 0.7], (20_000, 1))), int)
    assert not counts[:, 0].any()
    expected = 20_000 * counter.channel([0.7])[0]
    assert stats.chisquare(np.bincount(counts[:, 1]), expected).pvalue > 1e-3


@pytest.mark.parametrize("law", LAWS)
def test_the_table_has_two_derivatives_under_jit(law):
    def table(photons):
        return PhotonCounter(photons, 0.5, max_count=4, **law).channel(3)

    first = jax.jacfwd(table)
    slope, curvature = jax.jit(lambda at: (first(at), jax.jacrev(first)(at)))(3.0)
    below, at, above = table(2.999), table(3.0), table(3.001)
    np.testing.assert_allclose(slope, (above - below) / 2e-3, atol=1e-6)
    np.testing.assert_allclose(curvature, (above - 2 * at + below) / 1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PhotonCounter(5, law="binomial", trials=4).channel(), "above its 4 trials"),
        (lambda: PhotonCounter(5, law="binomial", trials=4).sample(None, 1.0), "above its 4"),
        (lambda: PhotonCounter(1, law="binomial"), "needs `trials`"),
        (lambda: PhotonCounter(1, law="gaussian"), "gaussian"),
        (lambda: PhotonCounter(-1), "at least 0"),
        (lambda: PhotonCounter(np.nan), "finite"),
        (lambda: PhotonCounter(1, 1.5), "from 0 to 1"),
        (lambda: PhotonCounter(1).channel([0, 255]), "Divide grey levels"),
        (lambda: PhotonCounter(1e9).channel(), "limit"),
        (lambda: PhotonCounter(1e30, law="geometric").channel(), "limit"),
        (lambda: jax.jit(lambda n: PhotonCounter(n).channel())(jnp.ones(())), "max_count"),
    ],
)
def test_bad_photon_statistics_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
