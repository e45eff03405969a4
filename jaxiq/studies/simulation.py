"""Realizations of a task, through any reconstruction, to what an observer reads of the images."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..arrays import as_floats, divide
from ..batching.loop import monte_carlo
from ..recon.steps import each_iteration, iterations_of
from ..records import InputError
from ..systems.acquisition import Acquisition
from ..systems.poisson import poisson_counts
from .task import Task

if TYPE_CHECKING:
    from ..objects.backgrounds import Background


class TaskSampler(eqx.Module):
    """Draws a task's data. The two classes share their random numbers unless `independent`."""

    mean: Array
    change: Array
    acquisition: Acquisition
    activity: Array
    background: "Background | None"
    independent: bool = eqx.field(static=True)

    @classmethod
    def of(cls, task: Task, independent: bool = False) -> "TaskSampler":
        """The sampler of this task's data."""
        activity = as_floats(task.activity)
        return cls(*task.means(), task.acquisition, activity, task.background, independent)

    def per_unit_background(self) -> Array:
        """The activity that a unit of the random background adds to each pixel."""
        assert self.background is not None
        level = self._render(self.background.mean())
        return divide(self.activity, jnp.maximum(level, 0))

    def _render(self, source: Any) -> Array:
        system = self.acquisition.system
        return source.render(system.shape, system.spacing_mm[0])

    def sample_background(self, key: PRNGKeyArray) -> Array:
        """One realization of the random background, on the image's pixels."""
        assert self.background is not None
        return self._render(self.background.sample(key))

    def background_covariance(self, templates: Array) -> Array:
        """(n, n): what the random background adds to the covariance of templates (n, bins)."""
        background, scan = self.background, self.acquisition
        assert background is not None

        def counts(noise: Array) -> Array:
            image = self._render(background.fluctuation(noise)) * self.per_unit_background()
            return scan.trues(image).ravel()

        (spread,) = jax.vmap(jax.vjp(counts, jnp.zeros(background.noise_shape))[1])(templates)
        spread = spread.reshape(len(templates), -1)
        return jnp.matmul(spread, spread.T, precision="highest")

    def draw(self, key: PRNGKeyArray, present: Array, change: Array | None = None) -> Array:
        """The counts of one realization, with the lesion if `present` is 1."""
        key = jax.random.fold_in(key, present) if self.independent else key
        mean = self.mean
        if self.background is not None:
            key, other = jax.random.split(key)
            sample = jnp.maximum(self.sample_background(other), 0)
            mean = self.acquisition.mean(sample * self.per_unit_background())
        change = self.change if change is None else change
        return poisson_counts(key, jnp.maximum(mean + present * change, 0))


def is_jax(function: Callable, data: Array) -> bool:
    """Whether JAX can trace the function. Any fault of its own shows when it is called for real."""
    try:
        eqx.filter_eval_shape(function, data)
    except Exception:
        return False
    return True


def check_image(image: Any, shape: tuple[int, ...]) -> None:
    """Refuse what a reconstruction returned, unless it is an image of the object's shape."""
    if np.shape(image) != shape:
        raise InputError(
            f"A reconstruction must return one image of shape {shape}; got {np.shape(image)}."
        )


def _realization(
    key: PRNGKeyArray, draw: Callable, reconstruction: Any, readout: Callable, items: PyTree
) -> PyTree:
    def one_class(present: Array) -> PyTree:
        data, known = draw(key, present)
        if reconstruction is None:
            return data, known
        return each_iteration(reconstruction, data, readout, items, reversible=False), known

    # One class after the other, so that the projector sees one long batch axis.
    return jax.lax.map(one_class, jnp.arange(2))


@eqx.filter_jit
def _read_images(readout: Callable, images: Array, items: PyTree) -> PyTree:
    return jax.vmap(lambda image: each_iteration(lambda x: x, image, readout, items))(images)


def simulate(
    task: Task,
    draw: Callable,
    reconstruction: Any,
    in_jax: bool,
    readout: Callable,
    items: PyTree,
    key: PRNGKeyArray,
    realizations: int,
    summarize: Callable | None = None,
    compile_only: bool = False,
) -> PyTree:
    """Reconstruct and read realizations of both classes.

    Args:
        draw: `draw(key, present)` gives the counts, and a pytree of what else is known of them.
        in_jax: if not, the reconstruction is called on one NumPy data set at a time.
        readout: `readout(image, items[k])` for iteration k.
        summarize: `summarize(indices, readings, known)`, whose results are added up.

    Returns:
        That sum; or the readings, (realization, class, iteration, ...), and what is known.
    """
    system = task.acquisition.system

    def finish(indices: np.ndarray, outputs: PyTree) -> PyTree:
        readings, known = outputs
        if not in_jax:
            data = readings.reshape(-1, *system.data_shape)
            if np.isnan(data).any():
                raise InputError(
                    "The simulated counts are NaN. Check that the lumps fit their `slots`, and "
                    "that no blur is wider than it was built."
                )
            images = as_floats(np.stack([reconstruction(counts.copy()) for counts in data]))
            readings = jax.tree.map(
                lambda leaf: np.asarray(leaf).reshape(len(indices), 2, *leaf.shape[1:]),
                _read_images(readout, images, items),
            )
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(readings)):
            raise InputError("A reconstruction gave NaN or infinite values for noisy data.")
        return summarize(indices, readings, known) if summarize else (readings, known)

    numbers = 12 * np.prod(system.shape) + 10 * np.prod(system.data_shape)
    numbers += 100 * (iterations_of(reconstruction) or 1)
    return monte_carlo(
        _realization,
        key,
        realizations,
        draw,
        reconstruction if in_jax else None,
        readout,
        items,
        bytes_each=4 * float(numbers),
        finish=finish,
        total=summarize is not None,
        compile_only=compile_only,
    )
