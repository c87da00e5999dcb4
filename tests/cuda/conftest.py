"""These tests run on the GPU if JAX has one, and otherwise on the emulator."""

import contextlib
import shutil

import pytest

from jaxbandits.engine.backends.cuda import driver
from jaxbandits.engine.devices import get_default_device


@pytest.fixture(autouse=True)
def gpu(request, monkeypatch):
    """The device that the CUDA backend uses."""
    pytest.importorskip("cuda.bindings")
    from scripts.emulator.device import emulate_gpu

    monkeypatch.setenv("JAXBANDITS_CACHE", str(request.config.rootpath / ".pytest_cache" / "compiled"))
    is_real = driver.is_nvidia_gpu(get_default_device())
    if not is_real and not shutil.which("c++"):
        pytest.skip("the emulator needs a C++ compiler")
    with contextlib.nullcontext() if is_real else emulate_gpu(optimization="-O0"):
        yield driver.open_device(get_default_device())
