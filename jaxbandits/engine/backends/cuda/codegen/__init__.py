"""Translating the `Program` of one run into a CUDA C kernel.

A run is executed by a fixed number of threads, its lanes. Every lane computes every scalar, so branches and loops are
real control flow that all lanes of a run follow together. The elements of larger arrays are divided among the lanes.

The passes, in order:

1. `blocks` reduces the program to a few operations, through `decompositions`, and `optimization` simplifies it.
2. `fusion` groups the operations into loops, and `distribution` chooses the lane count and divides each loop.
3. `emitter` assigns buffers and writes statements, through `loop_writer`, `elements` and `scalar_math`.
4. `memory` puts each buffer in registers, shared memory or global memory, and `barriers` synchronises the lanes.
5. `printer` writes the source, after `prelude.cuh`.

`kernel` runs them.
"""
