"""Result classes, and the statistics, tables, figures and files computed from their datasets.

Imports point one way: the result classes use `plotting`, and both use the modules that take a plain `xarray.Dataset`.
`plotting` is imported inside the methods that need it, because importing matplotlib is slow.
"""
