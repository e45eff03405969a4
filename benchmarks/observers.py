"""Leave-one-out against refitting, and the scanning observer against SciPy's FFT correlation."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal
from timing import seconds, warm_seconds

from jaxiq.observers import detectability, leave_one_out_scores, scan

rng = np.random.default_rng(0)


def refit(absent, present, folds):
    """Train afresh without each of the first pairs, and score it."""
    scores = []
    for i in range(folds):
        a, b = np.delete(absent, i, 0), np.delete(present, i, 0)
        weights = np.linalg.solve((np.cov(a.T) + np.cov(b.T)) / 2, b.mean(0) - a.mean(0))
        scores.append((weights @ absent[i], weights @ present[i]))
    return np.transpose(scores)


def left_out_area(absent, present):
    return detectability(absent, present, method="leave-one-out").auc.value


def correlate(template, batches, mode):
    best = []
    for images in batches:
        scores = signal.fftconvolve(images, template[None, ::-1, ::-1], mode, axes=(1, 2))
        flat = scores.reshape(len(images), -1)
        best.append(flat[np.arange(len(flat)), flat.argmax(1)])
    return np.concatenate(best)


def search(template, images, mask):
    return scan(template, images, mask, background=0.0)


def row(job, ours, peer):
    print(f"{job:<62}{1e3 * ours:>9.1f}{1e3 * peer:>10.0f}{peer / ours:>8.1f}")


print(f"{'job':<62}{'ours ms':>9}{'peer ms':>10}{'ratio':>8}")
for images in (10_000, 100_000):
    absent, present = rng.normal(size=(2, images // 2, 10))
    present += 0.4
    # Every fold costs the same, so 50 of them are timed.
    some, expected = warm_seconds(refit, absent, present, 50, repeats=1)
    peer = some * len(absent) / 50
    ours, scores = warm_seconds(leave_one_out_scores, absent, present)
    np.testing.assert_allclose(np.array(scores)[:, :50], expected, atol=1e-9)
    row(f"leave-one-out ratings, {images:,} images, 10 channels", ours, peer)
    row(
        "  the unpooled area, with its interval",
        warm_seconds(left_out_area, absent, present)[0],
        peer,
    )

for count, side, width, mode in [
    (1000, 64, 33, "same"),
    (500, 128, 33, "same"),
    (101, 255, 63, "same"),
    (500, 128, 33, "valid"),
]:
    images = rng.standard_normal((count, side, side), np.float32)
    template = rng.standard_normal((width, width), np.float32)
    border = width // 2 if mode == "valid" else 0
    mask = np.pad(np.ones((side - 2 * border,) * 2, bool), border)
    on_device = jnp.asarray(images)
    first, _ = seconds(search, template, on_device, mask)
    ours, found = warm_seconds(search, template, on_device, mask, repeats=10)
    compiled = jax.jit(partial(search, mask=mask))
    where = "where the template fits" if border else "everywhere"
    print(f"scanning {count} of {side}² with {width}², {where} (first call {first:.2f} s)")
    for name, batches in [
        ("the whole stack in one call", [images]),
        ("an image a call", images[:, None]),
        ("batches tuned to the cache", np.array_split(images, -(-count * side**2 // 2**17))),
    ]:
        peer, best = warm_seconds(correlate, template, batches, mode, repeats=4)
        np.testing.assert_allclose(found.score, best, rtol=1e-4)
        row(f"  against SciPy on {name}", ours, peer)
    row("  the same, inside jit, on one core", warm_seconds(compiled, template, on_device)[0], peer)
