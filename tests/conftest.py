import os
import sys
import tempfile
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
# The tests share their compilations with each other, and leave the user's cache alone.
CACHE = tempfile.TemporaryDirectory(prefix="jaxiq-tests-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", CACHE.name)


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and reference values, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip(f"the outside data and reference values are not at {SHARED}")
    return SHARED


@pytest.fixture
def command(capsys):
    """Run a `jaxiq` command line in this process. Returns (exit status, stdout, stderr)."""
    from jaxiq.cli.main import main

    def run(*words):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="module", autouse=True)
def _drop_compilations(request):
    """Compiled kernels take memory maps, and the long checks together pass Linux's 65,530."""
    yield
    if "not validate" not in request.config.option.markexpr and "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
