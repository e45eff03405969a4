import itertools
import json

import jax
import numpy as np
import pytest
from scipy import stats

from jaxiq.information import chain_information, chain_information_rate, pixel_information
from jaxiq.objects import MarkovChain
from jaxiq.records import InputError
from jaxiq.systems import PhotonCounter

PAPER = MarkovChain.from_correlation(0.5).transition
LIMITED = PhotonCounter(3.0, max_count=1).channel()


def agrees(result, truth, widths=1.0):
    """Whether the truth is in the result's interval, stretched about its value."""
    found = result.bits_estimate
    low, high = found.value + widths * (np.array(found.interval) - found.value)
    return low - 1e-9 <= truth <= high + 1e-9


def random_rows(random, rows, columns):
    """Probabilities with many zeros."""
    table = random.random((rows, columns)) ** 3 * (random.random((rows, columns)) < 0.6)
    table[np.arange(rows), random.integers(columns, size=rows)] += 0.1
    return table / table.sum(1, keepdims=True)


def erasing(levels, seen):
    return np.column_stack([seen * np.eye(levels), np.full(levels, 1 - seen)])


def erasure_bits(transition, seen, length):
    """With erasures, I is the entropy of the pixels that were seen: a sum over the gaps."""
    levels = len(transition)
    marginals, power = np.full((1, levels), 1 / levels), transition
    while len(marginals) < length:
        marginals, power = np.vstack([marginals, marginals @ power]), power @ power
    visits, bits, power = np.cumsum(marginals, 0), 0, np.eye(levels)
    for gap in range(min(length, int(40 / seen))):
        chance, power = seen * (1 - seen) ** gap, power @ transition
        bits += chance * stats.entropy(marginals[gap], base=2)
        if gap < length - 1:
            bits += chance * seen * visits[length - gap - 2] @ stats.entropy(power, base=2, axis=1)
    return bits


def sticky(leaving, levels=8):
    return (1 - leaving) * np.eye(levels) + leaving / levels


def reference_rows(shared):
    for row in json.loads((shared / "reference/values.json").read_text())[
        "markov_chain_information"
    ]:
        counter = PhotonCounter(
            row["photons"],
            law=row["law"],
            trials=4 if row["law"] == "binomial" else None,
            max_count=1 if row["hard_limited"] else None,
        )
        chain = MarkovChain.from_correlation(row["m"])
        yield row, (chain.transition, counter.channel(), row["pixels"])


def test_every_reference_row_is_matched_and_bounded(shared):
    for row, arguments in reference_rows(shared):
        result = chain_information(*arguments)
        assert result.method == "exact"
        assert float(result.bits) == pytest.approx(row["information_bits"], rel=1e-8)
        assert float(result.normalized) == pytest.approx(row["normalized"], rel=1e-8)
        assert result.source_entropy_bits == pytest.approx(row["source_entropy_bits"], rel=1e-8)
        bounds = chain_information(*arguments, method="bounds", window=row["pixels"] // 2)
        assert agrees(bounds, row["information_bits"])


@pytest.mark.validate
@pytest.mark.parametrize("window", [None, 2])
def test_sampling_agrees_with_every_reference_row(shared, window):
    covered = []
    for seed, (row, arguments) in enumerate(reference_rows(shared)):
        result = chain_information(
            *arguments, method="sampled", window=window, key=jax.random.key(seed)
        )
        assert agrees(result, row["information_bits"], 2)
        covered.append(agrees(result, row["information_bits"]))
    assert sum(covered) >= 17


@pytest.mark.parametrize("length", [1, 2, 4])
def test_any_short_chain_equals_brute_force(length):
    random = np.random.default_rng(length)
    transition, channel = random_rows(random, 3, 3), random_rows(random, 3, 4)
    start = np.array([0.2, 0, 0.8])
    levels = np.array(list(itertools.product(range(3), repeat=length)))
    counts = np.array(list(itertools.product(range(4), repeat=length)))
    source = start[levels[:, 0]] * transition[levels[:, :-1], levels[:, 1:]].prod(1)
    joint = source[:, None] * channel[levels[:, None], counts].prod(2)
    bits = stats.entropy(joint.ravel(), np.outer(source, joint.sum(0)).ravel(), base=2)
    result = chain_information(transition, channel, length, start=start)
    assert result.bits == pytest.approx(bits)
    assert result.normalized == pytest.approx(bits / stats.entropy(source, base=2))


def test_bounds_hold_for_any_chain():
    random = np.random.default_rng(0)
    for _ in range(100):
        levels, length = random.integers(2, 6), random.integers(5, 9)
        arguments = random_rows(random, levels, levels), random_rows(random, levels, 3), length
        bounds = chain_information(*arguments, method="bounds", window=random.integers(1, 5))
        assert agrees(bounds, chain_information(*arguments).bits)


ABSORBING = np.array([[0.998, 0.001, 0.001], [0.5, 0.499, 0.001], [0, 0, 1]])
TWO_CLASSES = np.array([[1, 0, 0, 0], [0, 0.9, 0.1, 0], [0, 0.2, 0.8, 0], [0.01, 0.02, 0, 0.97]])
slow = pytest.mark.validate


@pytest.mark.parametrize(
    ("transition", "seen", "length", "precision"),
    [
        (PAPER, 0.999, 10**6, 1e-4),
        (sticky(1e-7), 0.3, 10**6, 1e-3),
        pytest.param(PAPER, 0.3, 10**6, 2e-3, marks=slow),
        pytest.param(PAPER, 0.3, 50, 2e-3, marks=slow),
        pytest.param(np.eye(8), 0.3, 10**6, 1e-3, marks=slow),
        pytest.param(np.eye(8), 1e-3, 1000, 2e-2, marks=slow),
        pytest.param(np.roll(np.eye(8), 1, 1), 0.01, 10**6 + 1, 1e-3, marks=slow),
        pytest.param(sticky(1e-2), 0.3, 12_345, 2e-3, marks=slow),
        pytest.param(sticky(1e-4), 0.01, 10**6, 1e-2, marks=slow),
        pytest.param(sticky(1e-12), 0.5, 10**6, 1e-3, marks=slow),
        pytest.param(PAPER, 1e-7, 300, 2e-3, marks=slow),
        pytest.param(ABSORBING, 0.2, 10**6, 1e-2, marks=slow),
        pytest.param(TWO_CLASSES, 0.2, 10**6, 5e-3, marks=slow),
    ],
)
def test_long_chains_match_the_closed_form_for_erasures(transition, seen, length, precision):
    result = chain_information(transition, erasing(len(transition), seen), length)
    truth = erasure_bits(transition, seen, length)
    assert agrees(result, truth, 1.5)
    assert np.ptp(result.bits_estimate.interval) < 2 * precision * truth


@pytest.mark.validate
@pytest.mark.parametrize("transition", [PAPER, sticky(1e-3)])
def test_sampled_intervals_cover(transition):
    truth = erasure_bits(transition, 0.3, 100)
    results = [
        chain_information(transition, erasing(8, 0.3), 100, key=jax.random.key(seed))
        for seed in range(40)
    ]
    assert all(result.method.startswith("sampled") for result in results)
    assert sum(agrees(result, truth) for result in results) >= 35


def test_the_rate_is_the_limit_of_long_chains():
    rate, long = chain_information_rate(PAPER, LIMITED), chain_information(PAPER, LIMITED, 1e9)
    assert rate.method.startswith("bounds")
    assert rate.bits == pytest.approx(long.bits / 1e9, rel=1e-7)
    step = chain_information(PAPER, LIMITED, 20).bits - chain_information(PAPER, LIMITED, 19).bits
    assert rate.bits == pytest.approx(step, rel=1e-2)
    independent = chain_information_rate(np.tile([0.2, 0.8], (2, 1)), LIMITED[[1, 7]])
    assert independent.normalized == pytest.approx(
        pixel_information([1, 4], LIMITED[[1, 7]]).normalized
    )


def test_independent_pixels_match_the_binary_symmetric_channel():
    result = pixel_information([7, 7, 0], [[0.9, 0.1], [0.1, 0.9], [1, 0]])
    assert result.source_entropy_bits == 1
    assert result.bits == pytest.approx(1 - stats.entropy([0.9, 0.1], base=2))


@pytest.mark.parametrize("seed", range(25))
def test_rho_lies_in_0_to_1_and_hard_limiting_never_adds(seed):
    random = np.random.default_rng(seed)
    levels, photons = random.integers(2, 6), 10 ** random.uniform(-4, 1)
    law = [{}, {"law": "geometric"}, {"law": "binomial", "trials": 10}][seed % 3]
    transition, reflectance = random_rows(random, levels, levels), random.random(levels)
    limited, two, full = (
        chain_information(
            transition, PhotonCounter(photons, max_count=most, **law).channel(reflectance), 2
        ).normalized
        for most in (1, 2, None)
    )
    assert 0 < limited <= two + 1e-12
    assert two - 1e-12 <= full < 1


def test_binomial_tends_to_poisson_from_above():
    def rho(**law):
        return chain_information(PAPER, PhotonCounter(3.0, **law).channel(), 3).normalized

    excess = np.array([rho(law="binomial", trials=10**power) for power in range(1, 6)]) - rho()
    np.testing.assert_allclose(excess[:-1] / excess[1:], 10, rtol=0.2)
    assert 0 < excess[-1] < 1e-5
    assert rho(law="geometric") < rho()


def test_rho_dips_before_it_rises_with_correlation():
    chains = map(MarkovChain.from_correlation, (0.0005, 0.05, 0.5, 2, 5))
    found = [chain_information(chain.transition, LIMITED, 10).normalized for chain in chains]
    np.testing.assert_allclose(found, [0.117, 0.104, 0.106, 0.150, 0.327], atol=5e-4)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"length": 3}, 1e-4),
        pytest.param({"length": 300, "method": "bounds", "window": 3}, 1e-3, marks=slow),
        pytest.param({"length": 10**6}, 1e-2, marks=slow),
        pytest.param({"length": 50, "method": "sampled"}, 1e-2, marks=slow),
    ],
)
def test_the_gradient_in_the_photon_level(options, tolerance):
    def rho(photons, **changes):
        channel = PhotonCounter(photons, max_count=1).channel()
        return chain_information(PAPER, channel, **options | changes).normalized

    certain = {"method": "bounds"} if options["length"] > 3 else {}
    expected = (rho(1.001, **certain) - rho(0.999, **certain)) / 2e-3
    gradient = jax.jit(jax.grad(rho)) if options["length"] == 3 else jax.grad(rho)
    assert gradient(1.0) == pytest.approx(expected, rel=tolerance)
    if options["length"] == 3:
        assert np.isfinite(gradient(0.0))


@pytest.mark.validate
def test_the_gradient_of_a_sticky_chain_and_in_the_correlation():
    def bits(seen):
        return chain_information(
            sticky(1e-3), seen * erasing(8, 1) + (1 - seen) * erasing(8, 0), 1e4
        ).bits

    ends = [erasure_bits(sticky(1e-3), seen, 10**4) for seen in (0.299, 0.301)]
    assert jax.grad(bits)(0.3) == pytest.approx(np.diff(ends)[0] / 2e-3, rel=0.05)
    with pytest.raises(InputError, match="first derivatives only"):
        jax.grad(jax.grad(bits))(0.3)

    def rho(index):
        return chain_information(
            MarkovChain.from_correlation(index).transition, LIMITED, 3
        ).normalized

    assert jax.grad(rho)(2.0) == pytest.approx((rho(2.001) - rho(1.999)) / 2e-3, rel=1e-3)


def test_a_constant_source_has_no_rho():
    for result in (
        pixel_information([0, 5], LIMITED[:2]),
        chain_information([[1]], [[0.5, 0.5]], 10**6),
        chain_information(np.eye(8), LIMITED, 5, start=np.eye(8)[3]),
        chain_information_rate(ABSORBING, LIMITED[:3]),
    ):
        assert result.bits == 0
        assert "undefined" in str(result)
        with pytest.raises(InputError, match="ρ = I/H is undefined"):
            _ = result.normalized


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: chain_information(PAPER, stats.poisson.pmf(range(6), [[3]] * 8), 2), "tail"),
        (lambda: chain_information(PAPER.T, LIMITED, 2), "transpose"),
        (lambda: chain_information(PAPER, LIMITED[:4], 2), "8 levels and the channel 4 rows"),
        (lambda: chain_information(PAPER, LIMITED, 0), "length"),
        (lambda: chain_information(PAPER, LIMITED, 2.5), "length"),
        (lambda: chain_information(PAPER, LIMITED, 40, method="exact"), "too large"),
        (lambda: chain_information(PAPER, LIMITED, 99, method="bounds", window=40), "at most"),
        (lambda: chain_information(PAPER, LIMITED, 2, method="fast"), "fast"),
        (lambda: jax.jit(lambda table: chain_information(PAPER, table, 99).bits)(LIMITED), "jit"),
        (lambda: pixel_information([0, 0], LIMITED[:2]), "not all zero"),
        (lambda: pixel_information([-1, -2], LIMITED[:2]), "never negative"),
    ],
)
def test_bad_chains_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
