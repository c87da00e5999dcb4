# @title Install jaxbandits if it is missing, and print the device
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def upload_wheel():
    """Return the path of a wheel from Colab's upload dialog."""
    try:
        from google.colab import files
    except ImportError:
        raise ValueError("Uploading needs Colab. Run this cell again, and enter a git URL or a path.") from None
    uploads = files.upload()
    if len(uploads) != 1:
        raise ValueError(f"Expected one wheel, but got {len(uploads)} files. Run this cell again.")
    ((name, content),) = uploads.items()
    # Colab and browsers append " (1)" to a repeated file name, which pip rejects.
    path = Path(tempfile.mkdtemp(), re.sub(r" ?\(\d+\)", "", name))
    path.write_bytes(content)
    return str(path)


def request_package_url():
    """Return a URL for pip. The package is not on PyPI, so it must never be installed by name."""
    source = input("Git URL of jaxbandits, or path of its wheel (leave empty to upload one): ").strip()
    source = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", source) or upload_wheel()
    if re.match(r"[a-z+]+://", source):
        return source if source.endswith(".whl") else "git+" + source.removeprefix("git+")
    if source.endswith(".whl"):
        return Path(source).expanduser().resolve().as_uri()
    raise ValueError(f"Expected a git URL or a .whl file, but got {source!r}. Run this cell again.")


versions = {package.name: package.version for package in importlib.metadata.distributions()}
if "jaxbandits" not in versions:
    # Another version of JAX would not match Colab's GPU plugin.
    pins = [f"{name}=={versions[name]}" for name in ("jax", "jaxlib") if name in versions]
    command = [sys.executable, "-m", "pip", "install", "--no-input", f"jaxbandits @ {request_package_url()}", *pins]
    pip = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GIT_TERMINAL_PROMPT": "0"})
    if pip.returncode:
        raise RuntimeError(f"pip failed. If the repository is private, upload a wheel instead.\n{pip.stderr}")
    importlib.invalidate_caches()

import jax

import jaxbandits as jb

backend = "xla"
if jax.default_backend() == "gpu":  # A minimal job shows whether the CUDA backend works on this GPU.
    probe = jb.simulate(jb.Uniform(), jb.Environment(jb.arms.Bernoulli([0.5])), horizon=1, progress=False)
    backend = f"{probe.backend} ({probe.fallback_reason})" if probe.fallback_reason else probe.backend
print(f"jaxbandits {jb.__version__}, JAX {jax.__version__}")
print(f"device: {jax.devices()[0].device_kind}, backend: {backend}")
