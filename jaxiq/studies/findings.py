"""A study's results, and which settings they favour."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..records import Estimate, InputError, Report
from .curves import Curve, Quality
from .task import Task

MARGIN = 0.02


class Setting(NamedTuple):
    """A reconstruction's name and an iteration, which is None if it has none."""

    reconstruction: str
    iteration: int | None


@dataclass(frozen=True)
class Choice:
    """The best setting for an observer, and its peers.

    Attributes:
        best: the setting with the highest estimate.
        merit: its SNR, or its area for an observer that has no SNR.
        as_good: the settings shown, with 95% confidence, to lose less than the margin.
        indistinguishable: those whose difference from the best has an interval that holds 0.
            With few realizations they may still be much worse.
    """

    best: Setting
    merit: Estimate
    as_good: list[Setting]
    indistinguishable: list[Setting]


@dataclass(frozen=True)
class Study:
    """The result of `study`. Printed, it gives its conclusion.

    Attributes:
        task: what was studied.
        ceiling: the SNR of the raw counts' observer, who knows location and background.
        curves: `curves[reconstruction][observer]`.
        quality: each reconstruction's resolution and noise.
        samples: each reconstruction's last image of one noisy data set with the lesion.
        settings: the realizations, seed and internal noise.
    """

    task: Task
    ceiling: float
    curves: Mapping[str, Mapping[str, Curve]]
    quality: Mapping[str, Quality]
    samples: Mapping[str, np.ndarray]
    settings: Mapping[str, Any]

    @property
    def observers(self) -> list[str]:
        """The names of the observers."""
        return list(next(iter(self.curves.values())))

    def _find(self, setting: Sequence, observer: str) -> tuple[Curve, int]:
        name, iteration = setting
        if name not in self.curves or observer not in self.observers:
            raise InputError(
                f"The study has the reconstructions {list(self.curves)} and the observers "
                f"{self.observers}; got {name!r} and {observer!r}."
            )
        curve = self.curves[name][observer]
        if iteration is not None and iteration not in curve.iterations:
            raise InputError(f"{name} was not scored at iteration {iteration}.")
        return curve, -1 if iteration is None else iteration - 1

    def merit(self, setting: Sequence, observer: str = "cho") -> Estimate:
        """The SNR, or else the area, of (reconstruction, iteration). None is the last iteration."""
        curve, index = self._find(setting, observer)
        return curve.merit[index]

    def difference(self, first: Sequence, second: Sequence, observer: str = "cho") -> Estimate:
        """The merit of one (reconstruction, iteration) less another's, on the same realizations."""
        curve, index = self._find(first, observer)
        return curve.less(*self._find(second, observer))[index]

    def choose(
        self, observer: str = "cho", among: Sequence[str] | None = None, margin: float = MARGIN
    ) -> Choice:
        """The best setting of all reconstructions, or of those named.

        `margin` is the share of the best merit that may be lost. 2% of SNR is 4% of the counts.
        """
        curves = {name: self._find((name, None), observer)[0] for name in among or self.curves}
        winner = max(curves, key=lambda name: curves[name].merit.value.max())
        index = int(curves[winner].merit.value.argmax())
        top, as_good, alike = curves[winner].merit[index], [], []
        for name, curve in curves.items():
            gain = curve.less(curves[winner], index)
            settings = [Setting(name, iteration) for iteration in curve.iterations]
            good = np.array(gain.low >= -margin * abs(top.value))
            # Few ratings give even a setting's difference from itself an error.
            if name == winner:
                good[index] = True
            as_good += [settings[k] for k in np.flatnonzero(good)]
            alike += [settings[k] for k in np.flatnonzero(gain.high >= 0)]
        return Choice(Setting(winner, curves[winner].iterations[index]), top, as_good, alike)

    def rows(self) -> list[dict[str, Any]]:
        """One row for each reconstruction, observer and iteration."""
        return [
            {"reconstruction": name, "iteration": iteration, "observer": observer} | curve.row(k)
            for name, observers in self.curves.items()
            for observer, curve in observers.items()
            for k, iteration in enumerate(curve.iterations)
        ]

    def quality_rows(self) -> list[dict[str, Any]]:
        """One row of resolution and noise for each reconstruction and iteration."""
        return [
            {"reconstruction": name, "iteration": iteration}
            | {part.name: getattr(quality, part.name)[k] for part in dataclasses.fields(quality)}
            for name, quality in self.quality.items()
            for k, iteration in enumerate(self.curves[name]["cho"].iterations)
        ]

    def report(self) -> Report:
        """The table, conclusion, record and figures that `jaxiq study` gives."""
        from .study_report import study_report

        return study_report(self)

    def __str__(self) -> str:
        return self.report().conclusion


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`: `studies` holds a `Study` for each task, in order."""

    studies: Sequence[Study]

    def labels(self) -> list[dict[str, Any]]:
        """For each study, its task's number, labels and true counts."""
        return [
            {"task": number, **one.task.labels, "counts": float(f"{one.task.counts():.6g}")}
            for number, one in enumerate(self.studies, 1)
        ]

    def rows(self) -> list[dict[str, Any]]:
        """One tidy table: each study's rows, after its labels and its ceiling."""
        return [
            label | {"ideal_snr": one.ceiling} | row
            for label, one in zip(self.labels(), self.studies, strict=True)
            for row in one.rows()
        ]

    def report(self) -> Report:
        """The table, conclusion, record and figure that `jaxiq study` gives for several tasks."""
        from .study_report import sweep_report

        return sweep_report(self)
