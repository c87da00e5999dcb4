"""Bandit algorithms. In array shapes, M is the number of agents, K of arms and E of links."""
