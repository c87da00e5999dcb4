"""Direct scalar implementations of the algorithms, in float64, that share no code with the package.

Tests run them as plain Python with `ReferenceDraws`, which reproduces the package's random numbers. The benchmark
compiles the same functions with Numba and passes a NumPy generator instead. Either is called `source`. The loop
variables are `t` for a round, `m` for an agent and `k` for an arm.
"""
