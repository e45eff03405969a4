"""Redraw figures 2 to 10 of Rahmim and Tang (2013) on jaxiq's phantoms.

Two reconstructions are compared throughout: MLEM without and with resolution modelling (RM).
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from jaxiq import batching, noise, objects, observers, plots, recon, roc, systems
from jaxiq.records import Estimate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--quick", action="store_true", help="coarse pixels, few iterations and samples"
)
parser.add_argument("--out", type=Path, default=Path("rahmim-tang"), metavar="DIR")
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)

SIZE, LAST, SAMPLES, PAIRS = (32, 7, 20, 20) if options.quick else (80, 70, 1000, 100)
PIXEL_MM, ITERATIONS = 320 / SIZE, np.arange(1, LAST + 1)
SHOWN, COMPARED = np.array([10, 30, 70]) * LAST // 70, np.array([25, 50]) * LAST // 70
KEY = jax.random.key(0)


def acquire(phantom):
    """The acquisition of 160,000 counts, and the models of it without and with RM."""
    attenuation = phantom.attenuation_per_cm
    attenuation = np.zeros((SIZE, SIZE)) if attenuation is None else attenuation

    def scanner(blur):
        return systems.PET2D(
            (SIZE, SIZE),
            PIXEL_MM,
            SIZE * 117 // 80,
            SIZE,
            attenuation_per_cm=attenuation,
            blur=blur,
        )

    blur = systems.PETBlur("Rb-82")
    truth = systems.Acquisition.for_counts(scanner(blur), phantom.activity, 160_000)
    # A blur whose widths are zero does nothing, and shares the other model's compilation.
    sharp = scanner(jax.tree.map(np.zeros_like, blur))
    return truth, {"no RM": truth.with_system(sharp), "RM": truth}


def realization(key, em, mean, readout):
    return readout(em.trace(systems.poisson_counts(key, mean)))


def save(figure, number, axes, *labels):
    for panel, (title, x, y) in zip(axes, labels, strict=False):
        panel.set(title=title, xlabel=x, ylabel=y)
        panel.legend(fontsize=7)
    figure.savefig(options.out / f"figure-{number}.png")


def noise_models():
    """Figures 2 to 4: Qi's and Barrett's variances on the contrast disc, against realizations."""
    disc = objects.contrast_disc(SIZE)
    truth, models = acquire(disc)
    mean, regions = truth.mean(disc.activity), disc.regions

    def readout(images):
        return images[SHOWN - 1], {name: images[:, mask] for name, mask in regions.items()}

    figure, axes = plots.panels(1, 3)
    for panel, (method, model) in zip(axes[1:], models.items(), strict=True):
        ems = [recon.EM(model, LAST, linearization=name) for name in ("qi", "barrett")]
        qi, barrett = (noise.linearize(em.trace, mean) for em in ems)
        variances = [noise.variance_image(each, probes=SAMPLES).value for each in (qi, barrett)]
        images, inside = batching.monte_carlo(
            realization, KEY, SAMPLES, ems[0], mean, readout, batch_size=50
        )
        noise_free = np.asarray(qi.value())
        for series, (name, mask) in enumerate(regions.items()):
            everywhere = np.ones(mask.sum(), bool)
            measured = noise.measured_noise_metrics(inside[name], everywhere).voxel_variance
            plots.curve(panel, ITERATIONS, measured, f"{name}, measured", series)
            by_qi, by_barrett = (variance[:, mask].mean(1) for variance in variances)
            panel.plot(ITERATIONS, by_qi, "k-", lw=0.8, label="Qi" * (series == 2))
            panel.plot(ITERATIONS, by_barrett, "k:", label="Barrett" * (series == 2))
            if method == "RM":
                sampled = Estimate.from_samples(inside[name].mean(-1))
                plots.curve(axes[0], ITERATIONS, sampled, f"{name}, measured", series)
                expected = noise_free[:, mask].mean(1)
                axes[0].plot(ITERATIONS, expected, "k-", lw=0.8, label="noise-free" * (series == 2))
        panel.set_yscale("log")
    titles = [(f"Variance, {method}", "iteration", "activity²") for method in models]
    save(figure, 2, axes, ("Mean, RM", "iteration", "activity"), *titles)

    rows = {
        "Noise-free": noise_free[SHOWN - 1],
        "Mean": images.mean(0),
        "Variance, Qi": variances[0][SHOWN - 1],
        "Variance, Barrett": variances[1][SHOWN - 1],
        "Variance, measured": images.var(0, ddof=1),
    }
    units = ["activity"] * 2 + ["activity²"] * 3
    figure, axes = plots.panels(3, 5)
    for k, iteration in enumerate(SHOWN):
        tops = [2.5] * 2 + [rows["Variance, Qi"][k].max()] * 3
        for panel, (name, row), unit, top in zip(
            axes[5 * k :], rows.items(), units, tops, strict=False
        ):
            plots.picture(panel, row[k], f"{name}, {iteration}", PIXEL_MM, unit, vmin=0, vmax=top)
    save(figure, 3, axes)

    figure, axes = plots.panels(1, 5)
    for panel, row in zip(axes, rows.values(), strict=True):
        for k, iteration in enumerate(SHOWN):
            profile = row[k, :, SIZE // 2 - 1 : SIZE // 2 + 1].mean(1)
            plots.curve(panel, np.arange(SIZE) * PIXEL_MM, profile, f"iteration {iteration}", k)
    save(figure, 4, axes, *((name, "y (mm)", unit) for name, unit in zip(rows, units, strict=True)))


def profiles(number, voxel, images, spectra, *labels):
    """Figures 5, 6 and 8: along x through the defect, and radially in frequency."""
    figure, axes = plots.panels(1, 2)
    offsets = np.arange(-8, 9)
    for series, name in enumerate(images):
        plots.curve(
            axes[0], offsets * PIXEL_MM, images[name][voxel[0], voxel[1] + offsets], name, series
        )
        plots.curve(axes[1], *spectra[name].radial(), name, series)
    along = "x from the defect (mm)", "frequency (cycles/mm)"
    save(figure, number, axes, *((t, x, y) for (t, y), x in zip(labels, along, strict=True)))


def textures(voxel, truth, linearizations, lesion):
    """Figures 5 to 8: the signal, the point response and the covariance, with their spectra."""

    def compared(find):
        found = {method: np.asarray(find(linear)) for method, linear in linearizations.items()}
        return {f"{method}, {k}": found[method][k - 1] for k in COMPARED for method in found}

    def spectra(transform, images):
        return {name: transform(image, voxel, PIXEL_MM) for name, image in images.items()}

    def amplitude(image, _, pixel_mm):
        values = np.abs(np.fft.fftshift(np.fft.fft2(image))) * pixel_mm**2
        return noise.Spectrum(values, (pixel_mm, pixel_mm))

    signals = compared(lambda linear: linear.response(truth.trues(lesion)))
    labels = ("Difference signal", "activity"), ("Its spectrum", "activity mm²")
    profiles(5, voxel, signals, spectra(amplitude, signals), *labels)
    points = compared(lambda linear: noise.local_impulse_response(linear, truth, voxel))
    labels = ("Local impulse response", "per unit at the voxel"), ("MTF", "modulation")
    profiles(6, voxel, points, spectra(noise.local_mtf, points), *labels)
    covariances = compared(lambda linear: noise.voxel_covariance(linear, voxel))
    powers = spectra(noise.local_nps, covariances)
    profiles(8, voxel, covariances, powers, ("Covariance", "activity²"), ("NPS", "activity² mm²"))

    figure, axes = plots.panels(2, 4)
    crop, _ = observers.crop_slices((SIZE, SIZE), voxel, 17)
    near, spread = (
        np.array([c[crop] for c in covariances.values()]),
        [p.values for p in powers.values()],
    )
    for k, name in enumerate(covariances):
        limits = {"vmin": near.min(), "vmax": near.max()}
        plots.picture(axes[k], near[k], f"Covariance, {name}", PIXEL_MM, "activity²", **limits)
        limits = {"vmin": 0, "vmax": np.max(spread)}
        plots.picture(axes[4 + k], spread[k], f"NPS, {name}", units="activity² mm²", **limits)
        axes[4 + k].images[0].set_extent(np.array([-1, 1, 1, -1]) * 0.5 / PIXEL_MM)
        axes[4 + k].set(xlabel="x frequency (cycles/mm)", ylabel="y frequency (cycles/mm)")
    save(figure, 7, axes)


def detection(voxel, ems, mean, change, heart):
    """Figure 9: both Fourier observers, and the channelized Hotelling observer's protocol."""
    crop, centre = observers.crop_slices((SIZE, SIZE), voxel, 32)
    channels = observers.SquareChannels().templates(heart[crop].shape, centre)

    def readout(images):
        shown = observers.display_window(images[(..., *crop)], heart[crop])
        return (shown[:, None] * channels).sum((2, 3))

    figure, axes = plots.panels(2, 3)
    ceiling = float(observers.ceiling(mean, change).snr)
    print(f"ideal observer: SNR {ceiling:.2f}")
    for series, (method, em) in enumerate(ems.items()):
        for offset, stationary in ((0, True), (2, False)):
            pair = observers.fourier_observers(
                em.trace, mean, change, voxel, assume_stationary=stationary
            )
            label = f"{method}, {'if stationary' if stationary else 'in the actual noise'}"
            for k, (name, observer) in enumerate(pair._asdict().items()):
                snr = np.asarray(observer.snr, float)
                plots.curve(axes[k], ITERATIONS, snr, label, series + offset)
                plots.curve(axes[3 + k], ITERATIONS, roc.auc_from_snr(snr), label, series + offset)
                print(f"{name} SNR at {SHOWN}, {label}: {snr[SHOWN - 1].round(2)}")
        absent, present = (
            batching.monte_carlo(realization, key, PAIRS, em, counts, readout)
            for key, counts in zip(jax.random.split(KEY), (mean, mean + change), strict=True)
        )
        areas = [
            roc.auc(*observers.leave_one_out_scores(absent[:, k], present[:, k]))
            for k in range(LAST)
        ]
        area = Estimate(*np.transpose([(a.value, a.standard_error, *a.interval) for a in areas]))
        plots.curve(axes[2], ITERATIONS, area.map(roc.snr_from_auc), method, series)
        plots.curve(axes[5], ITERATIONS, area, method, series)
        print(f"channelized AUC at {SHOWN}, {method}:", *(f"{area[k - 1]:.3f}" for k in SHOWN))
    for k, panel in enumerate(axes):
        level = ceiling if k < 3 else roc.auc_from_snr(ceiling)
        panel.axhline(level, color="k", lw=0.8, label="ideal observer")
    names = "Prewhitening", "Non-prewhitening", "Channelized Hotelling"
    save(figure, 9, axes, *((name, "iteration", y) for y in ("SNR", "AUC") for name in names))


def tradeoffs(truth, ems, phantom, lesion):
    """Figure 10: effective resolution against the three noise metrics."""
    figure, axes = plots.panels(2, 4)
    metrics = "spatial_variance", "ensemble_variance", "voxel_variance"
    for series, (method, em) in enumerate(ems.items()):
        found = noise.resolution_noise_curve(
            em.trace, truth, phantom.activity, lesion, probes=SAMPLES
        )
        fwhm = found.resolution.fwhm_mm
        plots.curve(axes[0], ITERATIONS, fwhm, method, series)
        plots.curve(axes[4], ITERATIONS, found.contrast_recovery, method, series)
        print(f"FWHM in mm at {SHOWN}, {method}: {fwhm[SHOWN - 1].round(1)}")
        for k, name in enumerate(metrics, 1):
            deviation = getattr(found.noise, name).map(np.sqrt)
            plots.curve(axes[k], ITERATIONS, deviation, method, series)
            plots.curve(axes[4 + k], fwhm, deviation, method, series)
            print(f"  root of {name}: {deviation.value[SHOWN - 1].round(2)}")
    for panel in axes[5:]:
        panel.set_xlim(0, 16 if LAST == 70 else None)
    titles = "Roughness", "Noise of the region's mean", "Voxel noise"
    labels = [("Effective resolution", "iteration", "FWHM (mm)")]
    labels += [(title, "iteration", "deviation (activity)") for title in titles]
    labels += [("Contrast recovery", "iteration", "share of the defect")]
    save(figure, 10, axes, *labels, *((t, "FWHM (mm)", "deviation (activity)") for t in titles))


def myocardial_defect():
    torso = objects.torso(SIZE)
    truth, models = acquire(torso)
    lesion, mean = -0.1 * torso.defect, truth.mean(torso.activity)
    voxel = tuple(round(np.average(i, weights=torso.defect)) for i in np.indices(lesion.shape))
    ems = {method: recon.EM(model, LAST) for method, model in models.items()}
    textures(voxel, truth, {m: noise.linearize(em.trace, mean) for m, em in ems.items()}, lesion)
    detection(voxel, ems, mean, truth.trues(lesion), torso.regions["myocardium"])
    tradeoffs(truth, ems, torso, lesion)


noise_models()
myocardial_defect()
print(f"Wrote figures 2 to 10 in {options.out}")
