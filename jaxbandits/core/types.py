"""Type aliases for values whose type depends on whether they are being traced."""

from typing import Any

type Leaf = Any
"""A numeric field of a `Struct`: a Python number or NumPy array on the host, and a JAX array in a traced step."""

type PyTree = Any
"""Nested tuples, lists, dicts and `Struct`s whose leaves are arrays."""
