"""List-mode jobs. Sizes count events, unless they are lists or backgrounds."""

from jaxiq import objects, observers, recon, systems

from .inputs import KEY, LUMPS, SPOT, job

SOURCE = LUMPS.sample(KEY)


def planar(time_s):
    return systems.PlanarCamera(47.0, time_s, detector_sigma_mm=1.0)


def spectral(time_s):
    return systems.SpectralCamera(planar(time_s))


def pet(time_s):
    return systems.ListModePET(41.0, time_s, blur_fwhm_mm=3.0, tof_fwhm_ps=100.0)


def timed_for(count, build):
    """A system that records about this many events."""
    return build(count / float(build(1.0).mean_count(SOURCE)))


def recording(count, build=planar):
    system = timed_for(count, build)
    return system, system.sample(KEY, SOURCE)


def sampling(count, build):
    system = timed_for(count, build)
    return lambda: system.sample(KEY, SOURCE)


def reconstructing(count, build):
    system, events = recording(count, build)
    return lambda: recon.list_mode_mlem(system, events, (31, 31), 47 / 31, 11)


@job(11, 300_007)
def event_sampling(count):
    return sampling(count, planar)


@job(11, 300_007)
def spectral_sampling(count):
    return sampling(count, spectral)


@job(11, 300_007)
def pet_sampling(count):
    return sampling(count, pet)


@job(3, 203)
def list_sampling(count):
    return lambda: systems.sample_lists(KEY, planar(0.3), LUMPS, count)


@job(11, 300_007)
def event_checking(count):
    system, events = recording(count)
    table = events.unpadded()
    return lambda: system.events(table)


@job(11, 300_007)
def event_histogram(count):
    system, events = recording(count)
    return lambda: systems.bin_events(system, events, (45, 61))


@job(11, 300_007)
def event_ratio(count):
    system, events = recording(count)
    return lambda: observers.log_likelihood_ratio(system, SOURCE, SPOT, events)


@job(11, 300_007)
def event_likelihood(count):
    system, events = recording(count)
    pixels = objects.PixelSource(SOURCE.render((31, 31), 47 / 31), 47 / 31)
    return lambda: observers.log_likelihood(system, pixels, events)


@job(11, 20_011)
def event_hotelling(count):
    system, events = recording(count)
    observer = observers.list_mode_hotelling(system, LUMPS, SPOT)
    return lambda: observer.score(events)


@job(3, 53)
def snr2_bound(count):
    dense = objects.LumpyBackground(47.0, 0.02, 1000.0, 5.0)
    return lambda: observers.snr2_upper_bound(KEY, planar(1.0), dense, SPOT, count)


@job(11, 20_011)
def event_mlem(count):
    return reconstructing(count, planar)


@job(11, 20_011)
def spectral_mlem(count):
    return reconstructing(count, spectral)


@job(11, 20_011)
def pet_event_mlem(count):
    return reconstructing(count, pet)
