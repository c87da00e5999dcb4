"""Distributed linear and kernel bandit algorithms.

Shapes use N for clients, K for the arms offered in a round, d for features, T for stored rounds and C for the capacity
of a dictionary or buffer.
"""
