"""The reconstructions that a study compares unless it is given others."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import ArrayLike

from ..recon.em import EM
from ..recon.fbp import FBP
from ..recon.priors import Prior, QuadraticPrior, RelativeDifferencePrior
from ..records import InputError
from ..systems.base import parameter
from .task import Task

__all__ = ["relative_prior", "standard_reconstructions"]

_PRIORS = {"quadratic": "quadratic", "relative-difference": "RDP"}
_WINDOWS = {"fbp-ramp": "ramp", "fbp-hann": "hann", "fbp-butterworth": "butterworth"}


def relative_prior(task: Task, kind: str, penalty: ArrayLike) -> Prior:
    """A "quadratic" or "relative-difference" prior whose `penalty` has no units.

    It is measured against the sensitivity and the activity at the lesion, so that one value
    gives about the same resolution at any counts and in any units. 0.005 is moderate.
    """
    if kind not in _PRIORS:
        raise InputError(f"A prior is one of {', '.join(_PRIORS)}; got {kind!r}.")
    parameter("The penalty", penalty)
    scan, weights = task.acquisition, abs(task.lesion) / abs(task.lesion).sum()
    strength = penalty * jnp.sum(scan.trues(weights))
    level = (weights * (task.activity + task.lesion / 2)).sum()
    if kind == "quadratic":
        return QuadraticPrior(strength / level)
    return RelativeDifferencePrior(strength, epsilon=1e-6 * level)


def standard_reconstructions(
    task: Task,
    methods: Sequence[str] = ("em",),
    *,
    iterations: int | None = None,
    subsets: int | None = None,
    filter_fwhm_mm: Sequence[float] = (0.0,),
    resolution_model: Sequence[bool] = (False, True),
    penalty: float = 0.005,
    cutoff: float = 1.0,
) -> dict[str, Callable[..., Any]]:
    """By name, the usual reconstructions of a task's PET or SPECT data.

    Args:
        methods: "em", penalized EM as "quadratic" or "relative-difference", "fbp-ramp",
            "fbp-hann" or "fbp-butterworth".
        iterations, subsets: of EM. By default 70 and 1 for a slice, and 4 and 8 for a volume.
        filter_fwhm_mm: each EM is run with each of these post-filters.
        resolution_model: and without or with the scanner's own blur in its model, named "+RM".
        penalty: as in `relative_prior`.
        cutoff: of FBP's window, as a fraction of the Nyquist frequency.
    """
    scan, volume = task.acquisition, len(task.spacing_mm) == 3
    iterations = (4 if volume else 70) if iterations is None else iterations
    subsets = (8 if volume else 1) if subsets is None else subsets
    named = {}
    for method in methods:
        if method in _WINDOWS:
            named[f"FBP {_WINDOWS[method]}"] = FBP(scan, _WINDOWS[method], cutoff)
            continue
        if method != "em" and method not in _PRIORS:
            choices = ", ".join(["em", *_PRIORS, *_WINDOWS])
            raise InputError(f"A method is one of {choices}; got {method!r}.")
        prior = None if method == "em" else relative_prior(task, method, penalty)
        for modelled in resolution_model:
            if not (modelled or hasattr(scan.system, "unblurred")):
                continue
            model = scan if modelled else scan.with_system(scan.system.unblurred())  # pyright: ignore[reportAttributeAccessIssue]
            for width in filter_fwhm_mm:
                name = ("MLEM" if subsets == 1 else "OSEM") + "+RM" * modelled
                name += f" {_PRIORS[method]}" if prior else ""
                name += f" {width:g} mm" if width else ""
                named[name] = EM(model, iterations, subsets, filter_fwhm_mm=width, prior=prior)
    return named
