"""Batching, time chunks and devices. The engine knows the `Process` contract and names no algorithm."""
