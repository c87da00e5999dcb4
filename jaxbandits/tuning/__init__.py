"""Gradients of expected metrics, parameter tuning, and frontiers of regret against communication."""
