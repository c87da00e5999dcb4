"""Federated algorithms, in which agents with their own means explore in phases and report to a server."""
