"""Figures 2 to 7 and 9 to 11, and both tables, of Narravula, Hayat and Javidi (2010)."""

import argparse
from pathlib import Path

import jax
import numpy as np

from jaxiq.information import (
    chain_information,
    classify_slopes,
    correlation_metric,
    field_information,
    neighbourhood_information,
)
from jaxiq.io import to_csv
from jaxiq.objects import IsingField, MarkovChain
from jaxiq.plots import curve, panels, picture
from jaxiq.records import Estimate
from jaxiq.systems import PhotonCounter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="small sizes, for a first look")
parser.add_argument("--out", type=Path, default=Path("photon_information"))
options = parser.parse_args()
options.out.mkdir(parents=True, exist_ok=True)
side, trials, fields, sweeps = (16, 200, 8, 40) if options.quick else (128, 10_000, 50, 1000)
transmissions = np.linspace(0, 1, 3 if options.quick else 6)
keys = jax.random.split(jax.random.key(0), 3)


def channel(transmission, **law):
    return PhotonCounter(3.0, transmission, max_count=1, **law).channel(8)


def save(figure, number, axes, x, y):
    for panel in axes:
        panel.set(xlabel=x, ylabel=y)
        if len(panel.get_legend_handles_labels()[1]) > 1:
            panel.legend(fontsize=8)
    figure.savefig(options.out / f"figure_{number}.png")


def table(number, rows):
    (options.out / f"table_{number}.csv").write_text(to_csv(rows))
    print(f"Table {number}:", " | ".join(rows[0]))
    for row in rows:
        print(" | ".join(f"{value:.4g}" for value in row.values()))


def joined(estimates):
    return Estimate(*np.array([(e.value, e.standard_error, *e.interval) for e in estimates]).T)


def chain_curve(index, **law):
    transition = MarkovChain.from_correlation(index).transition
    return [chain_information(transition, channel(e, **law), 12).normalized for e in transmissions]


# Three laws of mean 4.
figure, axes = panels()
for series, law in enumerate(("poisson", "binomial", "geometric")):
    counter = PhotonCounter(4.0, law=law, trials=20 if law == "binomial" else None)
    curve(axes[0], range(15), counter.channel([1.0])[0, :15], law, series)
save(figure, 2, axes, "count (photons)", "probability")

# The sign of a line's slope.
noise = [0, 1, 2, 5, 10, 20, 50, 100, 255]
slopes = classify_slopes(keys[0], noise, photons=0.3, trials=trials, size=side)
figure, axes = panels()
y, x = np.array(np.nonzero(slopes.example[noise.index(5)])) - side // 2
axes[0].plot(x, y, "k*", markersize=4, label="counts at k = 5")
if len(set(x)) > 1:
    axes[0].axline((0, np.polyfit(x, y, 1)[1]), slope=np.polyfit(x, y, 1)[0], label="fitted line")
save(figure, 3, axes, "x (pixels)", "y (pixels)")
measures = {
    "error": slopes.error,
    "rho_image": slopes.normalized,
    "rho_slope": slopes.slope_normalized,
}
figure, axes = panels(1, 3)
for panel, values in zip(axes, measures.values(), strict=True):
    panel.set_xscale("symlog", linthresh=0.1)
    curve(panel, slopes.noise_variance, values)
axes[1].set_yscale("log")
for panel, name in zip(
    axes, ("classification error", "ρ of the image", "ρ of the slope"), strict=True
):
    panel.set_title(name)
save(figure, 4, axes, "noise variance (grey levels²)", "share")
columns = {"k": noise, "noise_variance": slopes.noise_variance} | measures
table(1, [{name: column[i] for name, column in columns.items()} for i in range(len(noise))])

# Chains of 12 pixels, exactly.
indices = (0.0005, 0.01, 0.1, 0.5, 2, 5)
figure, axes = panels()
for series, m in enumerate(indices[:5]):
    curve(axes[0], range(8), MarkovChain.from_correlation(m).transition[4], f"m = {m}", series)
save(figure, 5, axes, "next level", "probability after level 4")
figure, axes = panels()
laws = {f"binomial, n = {n}": {"law": "binomial", "trials": n} for n in (3, 6, 20)}
for series, (name, law) in enumerate(
    (laws | {"Poisson": {}, "geometric": {"law": "geometric"}}).items()
):
    curve(axes[0], transmissions, chain_curve(0.01, **law), name, series)
save(figure, 6, axes, "transmission ε", "ρ")
figure, axes = panels(1, 2)
for panel, law in zip(axes, ("poisson", "geometric"), strict=True):
    panel.set_title(law.capitalize())
    for series, m in enumerate(indices):
        curve(panel, transmissions, chain_curve(m, law=law), f"m = {m}", series)
save(figure, 7, axes, "transmission ε", "ρ")

# Fields.
betas, rows = (-2, -1, -0.975, -0.95, -0.9, -0.4), []
samples, pictures = panels(2, 3)
curves, (by_light, by_correlation) = panels(1, 2)
for series, beta in enumerate(betas):
    field = IsingField(beta, (side, side))
    images = field.sample(keys[1], fields, sweeps)
    picture(pictures[series], images[0], f"β = {beta}", vmin=0, vmax=7)
    local = [neighbourhood_information(field, images, channel(e)) for e in transmissions]
    rho = joined(result.normalized_estimate for result in local)
    curve(by_light, transmissions, rho, f"β = {beta}", series)
    whole = field_information(field, channel(1.0), sweeps=sweeps, key=keys[2])
    correlation = correlation_metric(images)
    rows.append(
        {
            "beta": beta,
            "equal_neighbours": field.equal_share(images).mean(),
            "correlation_metric": correlation.metric,
            "signed_correlation": correlation.signed,
            "rho_neighbourhood": rho[-1],
            "rho_field": whole.normalized_estimate,
        }
    )
samples.savefig(options.out / "figure_9.png")
table(2, rows)
metric, signed, local, whole = (joined(row[name] for row in rows) for name in list(rows[0])[2:])
figure, axes = panels()
curve(axes[0], betas, metric, "the paper's metric")
curve(axes[0], betas, signed, "without its noise floor", 1)
save(figure, 10, axes, "β", "correlation")
curve(by_correlation, metric.value, local, "neighbourhood")
curve(by_correlation, metric.value, whole, "whole field", 1)
by_correlation.set(xlabel="correlation metric", ylabel="ρ at ε = 1")
by_correlation.legend(fontsize=8)
save(curves, 11, [by_light], "transmission ε", "ρ of a neighbourhood")
