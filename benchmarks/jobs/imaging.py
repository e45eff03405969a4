"""Objects, systems, reconstructions and their noise. Sizes count images or bins."""

import jax
import numpy as np

from jaxiq import noise, objects, recon, systems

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


def sampling(background, count):
    draw = jax.jit(jax.vmap(lambda key: background.sample(key).render(SHAPE, 1.0)))
    keys = jax.random.split(KEY, count)
    return lambda: draw(keys)


@job(3, 203)
def lumpy_backgrounds(count):
    return sampling(LUMPS, count)


@job(3, 53)
def clustered_backgrounds(count):
    return sampling(objects.ClusteredLumpyBackground(SHAPE, 1.0), count)


@job(3, 203)
def gaussian_fields(count):
    return sampling(objects.GaussianField(SHAPE, 1.0, 10.0, 1.0, 4.0), count)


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
    return lambda: systems.poisson_counts(KEY, mean)


@job(3, 203)
def thinning(count):
    data = counts(scan(), count)
    return lambda: systems.thin(KEY, data, 0.5)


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
    return lambda: noise.measured_nps(images, 5.0)


@job(3, 203)
def noise_metrics(count):
    images = stacks(count)[0]
    return lambda: noise.measured_noise_metrics(images, BODY > 0)
