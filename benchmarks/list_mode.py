"""List-mode jobs against the same mathematics in plain NumPy and SciPy, in float32 where it can."""

import jax
import numpy as np
from scipy import integrate, linalg, ndimage, special
from timing import warm_seconds

from jaxiq.objects import GaussianSource, LumpyBackground, PixelSource
from jaxiq.observers import list_mode_hotelling, log_likelihood_ratio, lumpy_hotelling_snr2
from jaxiq.recon import list_mode_mlem
from jaxiq.systems import ListModePET, PlanarCamera, bin_events

SIDE, KEY, RNG = 60.0, jax.random.key(0), np.random.default_rng(0)
CENTRES = RNG.uniform(-30, 30, (18, 2)).astype(np.float32)
LUMPS, SIGNAL = GaussianSource(1000.0, 5.0, CENTRES), GaussianSource(100.0, 4.5)
LUMPY = LumpyBackground(SIDE, 0.02, 1000.0, 5.0)


def camera(time_s, side_mm=SIDE):
    return PlanarCamera(side_mm, time_s, detector_sigma_mm=1.0)


def camera_for(events):
    return camera(events / float(camera(1.0).mean_count(LUMPS)))


def row(job, ours, peer, difference=lambda a, b: np.abs(a - b).max() / np.abs(b).max()):
    (fast, found), (slow, expected) = (warm_seconds(one, repeats=2) for one in (ours, peer))
    apart = difference(np.asarray(found), expected)
    print(f"{job:48} {fast:9.4f} {slow:9.4f} {slow / fast:6.1f} {apart:10.1e}", flush=True)


def sampling(count):
    system = camera_for(count)

    def peer():
        emitted = RNG.poisson(18_000 * float(system.time_s))
        points = CENTRES[RNG.integers(18, size=emitted)]
        points += 26**0.5 * RNG.standard_normal((emitted, 2), np.float32)
        return len(points[(np.abs(points[:, 0]) <= 30) & (np.abs(points[:, 1]) <= 30)])

    row(f"sample {count:,} events", lambda: system.sample(KEY, LUMPS).count, peer)


def ratio(count):
    system = camera_for(count)
    events = system.events(RNG.uniform(-30, 30, (count, 2)))
    points = events.unpadded()

    def density(x, y, rate, variance, centres):
        terms = (np.exp(((x - a) ** 2 + (y - b) ** 2) * (-0.5 / variance)) for a, b in centres)
        return rate / (2 * np.pi * variance) * sum(terms)

    def peer():
        total = -100 * float(system.time_s)
        for chunk in np.array_split(points, -(-count // 32768)):
            x, y = chunk.T.copy()
            change = density(x, y, 100, 21.25, [(0, 0)])
            total += np.log1p(change / density(x, y, 1000, 26, CENTRES)).sum(dtype=np.float64)
        return total

    job = f"log ratio of {count:,} events, 18 lumps"
    row(job, lambda: log_likelihood_ratio(system, LUMPS, SIGNAL, events), peer)
    return system, events


def histogram(system, events):
    points = events.unpadded()
    row(
        f"histogram of {len(points):,} events, 64²",
        lambda: bin_events(system, events, (64, 64)),
        lambda: np.histogramdd(points, (64, 64), [(-30, 30)] * 2)[0],
    )


def mlem(count):
    system = camera_for(count)
    events, edges = system.sample(KEY, LUMPS), np.linspace(-30, 30, 65, dtype=np.float32)

    def shares(points):
        return np.diff(special.ndtr(edges - points[:, None]))

    def peer():
        columns, rows = map(shares, events.unpadded().T)
        seen = shares(np.linspace(-29.995, 29.995, 6000, dtype=np.float32)).sum(0) * 0.01
        sensitivity = float(system.time_s) * np.outer(seen, seen)
        image = np.ones((64, 64), np.float32)
        for _ in range(20):
            density = np.einsum("nx,nx->n", rows @ image, columns)
            image *= rows.T @ (columns / density[:, None]) / sensitivity
        return image

    job = f"MLEM, {count:,} events, 64², 20 iterations"
    row(job, lambda: list_mode_mlem(system, events, (64, 64), 60 / 64, 20).values, peer)


def pet(count):
    image = np.asarray((5.0 * LUMPS).render((128, 128), 0.5))
    system = ListModePET(50.0, 1.0, blur_fwhm_mm=1.0, tof_fwhm_ps=100.0)
    events = RNG.uniform([0, -30, -30], [180, 30, 30], (count, 3)).astype(np.float32)
    density = jax.jit(lambda image, events: system.density(PixelSource(image, 0.5), events))

    def peer():
        blurred = ndimage.gaussian_filter(np.pad(image, 4), 0.8)
        along, parts = np.arange(-48, 48, 0.5, dtype=np.float32), []
        for chunk in np.array_split(events, count // 512):
            angle, offset, position = chunk.T[..., None]
            cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
            places = np.stack([offset * sin + along * cos, offset * cos - along * sin]) * 2 + 67.5
            timing = np.exp(-0.5 * ((along - position) / 6.3655) ** 2) / (6.3655 * 2.50663)
            parts.append((ndimage.map_coordinates(blurred, places, order=1) * timing).sum(1) / 360)
        return np.concatenate(parts)

    row(f"PET density at {count:,} timed lines, 128²", lambda: density(image, events), peer)


def hotelling(time_s, side_mm, nodes):
    """The peer solves eq. 27 by Cholesky, with about 2 nodes to a signal's width."""
    system, lumpy = camera(time_s, side_mm), LumpyBackground(side_mm, 0.02, 1000.0, 5.0)

    def peer():
        x, w = (side_mm / 2 * part for part in special.roots_legendre(nodes))
        lump = np.exp(-((x[:, None] - x) ** 2) / 52) / np.sqrt(52 * np.pi) * w[:, None]
        mean, overlap = lump @ w, lump * w @ lump.T
        profile = w * np.exp(-(x**2) / 42.5) / np.sqrt(42.5 * np.pi)
        change = 100 * time_s * np.kron(profile, profile)
        covariance = 2e4 * time_s**2 * np.kron(overlap, overlap)
        covariance += np.diag(20 * time_s * np.kron(mean, mean) + change / 2)
        return change @ linalg.solve(covariance, change, assume_a="pos")

    job = f"Hotelling SNR², lumpy, {side_mm:g} mm, {time_s:g} s"
    row(job, lambda: list_mode_hotelling(system, lumpy, SIGNAL).snr2, peer)


def closed_form(count):
    times = np.geomspace(1e-3, 1e8, count, dtype=np.float32)
    ours = jax.jit(jax.vmap(lambda time: lumpy_hotelling_snr2(camera(time), LUMPY, SIGNAL)))

    def peer():
        def one(alpha):
            return integrate.quad(
                lambda u: alpha * np.exp(-21.25 / 26 * u) / (1 + alpha * np.exp(-u)), 0, 80
            )[0]

        return np.array([one(1000 * float(time)) for time in times]) * 0.5 / (104 * np.pi)

    row(f"closed form at {count:,} exposures", lambda: ours(times), peer)


if __name__ == "__main__":
    print(f"{'job':48} {'jaxiq, s':>9} {'peer, s':>9} {'ratio':>6} {'difference':>10}")
    sampling(2_000_000)
    histogram(*ratio(1_000_000))
    ratio(10_000_000)
    mlem(50_000)
    pet(50_000)
    hotelling(0.1, 60.0, 32)
    hotelling(10.0, 60.0, 32)
    hotelling(10.0, 120.0, 64)
    closed_form(1000)
