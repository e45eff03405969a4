"""Objects, systems, reconstructions and their noise. Sizes count images or bins."""

import jax
import numpy as np
from scipy import fft
from scipy.special import ndtr

from jaxiq import batching, noise, objects, recon, systems

from .inputs import BODY, KEY, LESION, LUMPS, RNG, SHAPE, job, scan, stacks


def counts(acquisition, count):
    mean = np.asarray(acquisition.mean(np.broadcast_to(BODY, acquisition.system.shape)))
    return RNG.poisson(mean, (count, *mean.shape)).astype("f")


def reconstructing(method, acquisition, count, *settings, **options):
    function, data = method(acquisition, *settings, **options), counts(acquisition, count)
    return lambda: function(data)


def spect():
    shape, angles = (11, *SHAPE), np.arange(7) * 360 / 7
    mu = np.broadcast_to(0.15 * BODY, shape)
    return systems.SPECT(shape, 5.0, angles, 190.0, mu, systems.Collimator()).acquisition(100.0)


def rendered(key, background):
    return background.sample(key).render(SHAPE, 1.0)


def pixels(key, background):
    return background.sample(key).values


@job(3, 203)
def lumpy_backgrounds(count):
    def peer():
        images = np.empty((count, *SHAPE), "f")
        for image, lumps in zip(images, RNG.poisson(0.002 * 47**2, count), strict=True):
            rows, columns = (
                np.diff(ndtr((np.arange(n + 1) - n / 2 - RNG.uniform(-23.5, 23.5, (lumps, 1))) / 5))
                for n in SHAPE
            )
            image[:] = 1000 * rows.T @ columns
        return images

    return lambda: batching.monte_carlo(rendered, KEY, count, LUMPS), peer


@job(3, 53)
def clustered_backgrounds(count):
    background = objects.ClusteredLumpyBackground(SHAPE, 1.0)
    return lambda: batching.monte_carlo(pixels, KEY, count, background)


@job(3, 203)
def gaussian_fields(count):
    field, twice = objects.GaussianField(SHAPE, 1.0, 10.0, 1.0, 4.0), (90, 122)
    gain = np.exp(-16 * np.pi**2 * (fft.fftfreq(90)[:, None] ** 2 + fft.rfftfreq(122) ** 2))
    gain = (gain / fft.irfft2(gain**2)[0, 0] ** 0.5).astype("f")

    def peer():
        spectra = (fft.rfft2(RNG.standard_normal(twice, "f")) * gain for _ in range(count))
        return np.array([10 + fft.irfft2(one)[:45, :61] for one in spectra])

    return lambda: batching.monte_carlo(pixels, KEY, count, field), peer


@job(3, 203)
def projection(count):
    pet, images = scan().system, stacks(count)[0]
    return lambda: pet.forward(images)


@job(3, 203)
def backprojection(count):
    pet, data = scan().system, counts(scan(), count)
    return lambda: pet.adjoint(data)


@job(1, 13)
def spect_projection(count):
    system = spect().system
    volumes = RNG.random((count, *system.shape), "f")
    return lambda: system.forward(volumes)


@job(101, 1_000_003)
def poisson(count):
    mean = jax.device_put(RNG.uniform(0, 80, count).astype("f"))
    return lambda: systems.poisson_counts(KEY, mean), lambda: RNG.poisson(mean)


@job(3, 203)
def thinning(count):
    data = counts(scan(), count)
    return lambda: systems.thin(KEY, data, 0.5), lambda: RNG.binomial(data.astype(int), 0.5)


@job(3, 203)
def lesion_insertion(count):
    model = scan()
    data = counts(model, count)
    return lambda: systems.insert_lesion(KEY, data, model, LESION)


@job(3, 203)
def mlem(count):
    return reconstructing(recon.EM, scan(), count, 11)


@job(3, 203)
def penalized_osem(count):
    return reconstructing(recon.EM, scan(), count, 3, 3, prior=recon.QuadraticPrior(0.01))


@job(3, 203)
def time_of_flight(count):
    return reconstructing(recon.EM, scan(7, tof_fwhm_ps=500.0), count, 3)


@job(3, 1003)
def fbp(count):
    return reconstructing(recon.FBP, scan(), count)


@job(1, 13)
def spect_osem(count):
    return reconstructing(recon.EM, spect(), count, 3, 3)


def linearized():
    return noise.linearize(recon.EM(scan(), 11), scan().mean(BODY))


@job(3, 53)
def covariance(count):
    linear, templates = linearized(), RNG.random((count, *SHAPE), "f")
    return lambda: linear.covariance(templates)


@job(3, 203)
def variance_probes(count):
    linear = linearized()
    return lambda: noise.variance_image(linear, probes=count, key=KEY)


@job(3, 203)
def nps(count):
    images = stacks(count)[0]

    def peer():
        return (abs(np.fft.fft2(images - images.mean(0, float))) ** 2).mean(0)

    return lambda: noise.measured_nps(images, 5.0), peer


@job(3, 203)
def noise_metrics(count):
    images = stacks(count)[0]
    return lambda: noise.measured_noise_metrics(images, BODY > 0)
