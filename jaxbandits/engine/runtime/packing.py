"""The binary format of outputs in checkpoints and between hosts: a length, a JSON header, raw arrays and a CRC-32.

Writing an archive with one member per array would take longer than computing a small tile.
"""

import json
import math
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

from jaxbandits.engine.runtime.outputs import TileOutput, TileRange

_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 4


def write_outputs(file: BinaryIO, outputs: Sequence[TileOutput], metadata: Any = None) -> None:
    """Write `outputs` to `file`, with JSON-serializable `metadata`."""
    # Arrays are written in their memory order, since a tile's arrays are mostly transposed.
    index = [
        (
            tile,
            slots,
            {name: (array.dtype.name, array.shape, _get_memory_order(array)) for name, array in arrays.items()},
        )
        for tile, slots, arrays in outputs
    ]
    header = json.dumps([metadata, index]).encode()
    header = len(header).to_bytes(_LENGTH_BYTES, "little") + header
    file.write(header)
    checksum = zlib.crc32(header)
    for array in (array for output in outputs for array in output.arrays.values()):
        raw = array.ravel(_get_memory_order(array)).view(np.uint8).data
        file.write(raw)
        checksum = zlib.crc32(raw, checksum)
    file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))


def read_outputs(data: bytes) -> tuple[list[TileOutput], Any]:
    """Return `(outputs, metadata)`, or raise a ValueError if `data` is corrupt."""
    body, checksum = memoryview(data)[:-_CHECKSUM_BYTES], int.from_bytes(data[-_CHECKSUM_BYTES:], "little")
    if len(body) < _LENGTH_BYTES or zlib.crc32(body) != checksum:
        raise ValueError("its checksum does not match")
    offset = _LENGTH_BYTES + int.from_bytes(body[:_LENGTH_BYTES], "little")
    (metadata, index), outputs = json.loads(bytes(body[_LENGTH_BYTES:offset])), []
    for tile, slots, layouts in index:
        arrays = {}
        for name, (dtype, shape, order) in layouts.items():
            arrays[name] = np.frombuffer(body, jnp.dtype(dtype), math.prod(shape), offset).reshape(shape, order=order)
            offset += arrays[name].nbytes
        outputs.append(TileOutput(TileRange(*tile), slots, arrays))
    return outputs, metadata


def _get_memory_order(array: np.ndarray) -> Any:
    return "F" if array.ndim > 1 and array.strides[0] < array.strides[-1] else "C"
