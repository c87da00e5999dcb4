"""Bandit environments: arms, activity, arm sets, graphs, adversaries and contextual tasks."""
