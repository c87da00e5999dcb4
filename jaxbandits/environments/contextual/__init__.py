"""Contextual environments: in each round, one client chooses among arms that are feature vectors."""
