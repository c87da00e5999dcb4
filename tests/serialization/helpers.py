import json

import xarray as xr

import jaxbandits as jb
from jaxbandits.serialization.encode import Provenance


def create_result(settings, variables=None):
    """Return a result without runs that stores the JSON `settings`."""
    return jb.Result(xr.Dataset(variables, attrs={"settings": json.dumps(settings)}))


def round_trip(arguments, code=()):
    """Encode and decode `arguments`, and assert that the decoded arguments have the same encoding."""
    provenance = Provenance.from_arguments(arguments)
    variables = {
        name: ([f"{name}_{axis}" for axis in range(array.ndim)], array) for name, array in provenance.arrays.items()
    }
    decoded = jb.arguments(create_result(provenance.settings, variables), code)
    assert json.dumps(Provenance.from_arguments(decoded).settings) == json.dumps(provenance.settings)
    return decoded
