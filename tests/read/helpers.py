import networkx as nx
import numpy as np
import pandas as pd

import jaxbandits as jb


def to_comparable(value):
    """Convert a reader's return value to nested lists and tuples that `==` can compare."""
    if isinstance(value, nx.Graph):
        return list(value), sorted(value.edges)
    if isinstance(value, pd.DataFrame):
        return value.index.tolist(), [str(name).lower() for name in value], value.to_numpy().tolist()
    if isinstance(value, pd.Series | dict):
        return [(name, to_comparable(entry)) for name, entry in value.items()]
    return to_comparable(vars(value)) if isinstance(value, jb.Struct) else np.asarray(value).tolist()
