import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxiq.batching import lanes


def sums(gain, batch):
    return {"sum": gain * batch.sum(-1), "reversed": batch[..., ::-1]}


@pytest.mark.parametrize("leading", [(), (1,), (3,), (2, 5), (41,), (0,)])
@pytest.mark.parametrize("cores", [1, 4])
def test_any_batch_comes_back_in_order(monkeypatch, leading, cores):
    monkeypatch.setattr(lanes, "cores", lambda: cores)
    batch = np.random.default_rng(0).random((*leading, 3), np.float32)
    result = lanes.across_cores(sums, (2,), batch, 1, 3)
    np.testing.assert_allclose(result["sum"], 2 * batch.sum(-1), 1e-6)
    np.testing.assert_array_equal(result["reversed"], batch[..., ::-1])


def test_constants_inside_jit_and_float64_in_a_block(monkeypatch):
    monkeypatch.setattr(lanes, "cores", lambda: 2)
    batch = 1 + 1e-12 * np.arange(8.0).reshape(4, 2)
    inside = jax.jit(lambda x: x * lanes.across_cores(sums, (2,), batch, 1, 3)["sum"])
    np.testing.assert_allclose(inside(0.5), 2)
    with jax.enable_x64():
        result = lanes.across_cores(sums, (2,), jnp.asarray(batch.copy()), 1, 3)
    np.testing.assert_array_equal(result["reversed"], batch[:, ::-1])


def test_linear_algebra_never_runs_on_two_lanes_at_once(monkeypatch):
    def triangles(batch):
        return jnp.linalg.qr(batch, mode="r")

    monkeypatch.setattr(lanes, "cores", lambda: 2)
    used, thread = [], lanes._thread
    monkeypatch.setattr(lanes, "_thread", lambda lane: used.append(lane) or thread(lane))
    batch = np.random.default_rng(0).random((6, 5, 5), np.float32)
    found = lanes.across_cores(triangles, (), batch, 2, 3)
    np.testing.assert_allclose(abs(found), abs(np.linalg.qr(batch, mode="r")), atol=1e-5)
    assert not used
    lanes.across_cores(sums, (2,), batch, 2, 3)
    assert used
