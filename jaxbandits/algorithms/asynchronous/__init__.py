"""Algorithms for agents that are active in different rounds, which do not separate into a policy and a protocol."""
