"""Time and memory of `chain_information` against the length, beside a forward filter in numba."""

import sys

import numpy as np
from timing import process, warm_seconds

from jaxiq.information import chain_information
from jaxiq.objects import MarkovChain
from jaxiq.systems import PhotonCounter

TRANSITION = MarkovChain.from_correlation(0.5).transition
CHANNELS = {"0 or 1": PhotonCounter(3.0, max_count=1), "full": PhotonCounter(3.0)}


def usual_estimate(transition, channel, length, seed):
    """log P(y | x) − log P(y) of one simulated chain (Arnold and others 2006)."""
    np.random.seed(seed)
    steps, counts = np.empty_like(transition), np.empty_like(channel)
    levels = len(transition)
    for level in range(levels):
        steps[level], counts[level] = np.cumsum(transition[level]), np.cumsum(channel[level])
    level, bits = np.random.randint(levels), 0.0
    belief, after = np.full(levels, 1 / levels), np.empty(levels)
    for _ in range(length):
        count = np.searchsorted(counts[level, :-1], np.random.random())
        evidence = 0.0
        after[:] = 0
        for i in range(levels):
            joint = belief[i] * channel[i, count]
            evidence += joint
            for j in range(levels):
                after[j] += joint * transition[i, j]
        for j in range(levels):
            belief[j] = after[j] / evidence
        bits += np.log2(channel[level, count] / evidence)
        level = np.searchsorted(steps[level, :-1], np.random.random())
    return bits


def one(name, length):
    time, result = warm_seconds(
        lambda: chain_information(TRANSITION, CHANNELS[name].channel(), length), repeats=1
    )
    error = np.ptp(result.bits_estimate.interval) / 2 / result.bits
    print(time, result.normalized, error, result.method.partition(":")[0])


def main():
    import numba

    peer = numba.njit(usual_estimate)
    print(f"{'counts':8}{'pixels':>10}{'seconds':>9}{'peak GB':>9}{'ρ':>10}{'± share':>10}  method")
    for name, counter in CHANNELS.items():
        for length in (10**4, 10**5, 10**6, 10**7):
            _, peak, output = process(__file__, name, length)
            *figures, method = output.split()
            time, rho, error = map(float, figures)
            print(f"{name:8}{length:10}{time:9.2f}{peak:9.2f}{rho:10.6f}{error:10.1e}  {method}")
        arguments = TRANSITION, counter.channel(), 10**5
        spent, bits = warm_seconds(
            lambda arguments=arguments: [peer(*arguments, seed) for seed in range(30)], repeats=1
        )
        reached = 1.96 * np.std(bits, ddof=1) / np.sqrt(30) / np.mean(bits)
        needed = spent * (reached / error) ** 2 / numba.get_num_threads()
        print(
            f"  numba: ±{reached:.1e} in {spent:.2f} s; {needed:.1f} s on all cores for our error"
        )


if __name__ == "__main__":
    one(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
