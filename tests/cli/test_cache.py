import os
from pathlib import Path

import pytest

from jaxbandits.cli.cache import enable_jax_cache


@pytest.fixture
def jax_config(tmp_path, monkeypatch):
    """A dict that receives the updates of `jax.config`, with the cache in `tmp_path / "cache"`."""
    config = {}
    monkeypatch.setattr("jax.config.update", config.__setitem__)
    monkeypatch.setenv("JAXBANDITS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    return config


def test_cache_is_enabled_only_in_a_private_directory(jax_config, tmp_path):
    enable_jax_cache()
    directory = Path(jax_config["jax_compilation_cache_dir"])
    assert (directory.parent, directory.stat().st_mode & 0o777) == (tmp_path / "cache", 0o700)

    jax_config.clear()
    directory.parent.chmod(0o777)
    with pytest.warns(UserWarning, match="others can write"):
        enable_jax_cache()
    assert not jax_config


def test_oldest_entries_are_evicted_and_other_files_are_kept(jax_config, monkeypatch):
    enable_jax_cache()
    directory = Path(jax_config["jax_compilation_cache_dir"])
    for age, name in enumerate(["new-cache", "old-cache", "notes"]):
        (directory / name).write_text("12345")
        os.utime(directory / name, (0, 100 - age))
    monkeypatch.setattr("jaxbandits.core.cache._MAX_BYTES", 7)
    enable_jax_cache()
    assert {path.name for path in directory.iterdir()} == {"new-cache", "notes"}
