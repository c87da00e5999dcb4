"""Result files: netCDF-4, with a format version and checksums."""

import contextlib
import io
import re
from concurrent import futures
from pathlib import Path

import xarray as xr

from jaxbandits.core import distributed
from jaxbandits.core.files import PathLike, write_atomically

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "jaxbandits_format"
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


def validate_text(settings: object) -> None:
    """Raise a ValueError for a string in the JSON value `settings` that netCDF cannot store as a label."""
    if isinstance(settings, str) and (match := _UNSTORABLE_CHARACTER.search(settings)):
        raise ValueError(f"{settings!a:.80} contains the character {match[0]!a}, which a result file cannot store")
    if isinstance(settings, dict | list | tuple):
        for item in settings.items() if isinstance(settings, dict) else settings:
            validate_text(item)


def write_dataset(data: xr.Dataset, path: PathLike, overwrite: bool) -> None:
    """Write `data` to `path` atomically. In a multi-process job, only the primary process writes."""
    if not distributed.is_primary_process():
        return
    if not overwrite and Path(path).expanduser().is_file():
        with contextlib.suppress(ValueError):
            if read_dataset(path).identical(data):
                return
        raise FileExistsError(f"{path} exists with different contents; choose another path, or pass overwrite=True")
    filters = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
    encoding = {name: dict(filters) for name, variable in data.data_vars.items() if variable.ndim}
    data = data.assign_attrs({_VERSION_ATTRIBUTE: FORMAT_VERSION})
    # HDF5 can crash the interpreter after a failed write, so it writes to memory. It does so in a worker thread, where
    # Ctrl-C cannot interrupt a write.
    buffer = io.BytesIO()
    with write_atomically(path) as temporary_path, futures.ThreadPoolExecutor(1) as pool:
        pool.submit(data.to_netcdf, buffer, engine="h5netcdf", encoding=encoding).result()
        temporary_path.write_bytes(buffer.getvalue())


def read_dataset(path: PathLike) -> xr.Dataset:
    """Load the dataset at `path` into memory, validate its format version, and close the file."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no result file at {path}")
    try:
        data = xr.load_dataset(path, engine="h5netcdf")
    except PermissionError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is not a result file, or is damaged or cut short: {error}") from error
    version = data.attrs.pop(_VERSION_ATTRIBUTE, None)
    if version is None:
        raise ValueError(f"{path} is a netCDF file, but not one that jaxbandits saved")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, but only format {FORMAT_VERSION} is supported; upgrade jaxbandits"
        )
    return data.drop_encoding()
