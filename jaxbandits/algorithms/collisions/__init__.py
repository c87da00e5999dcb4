"""Algorithms for environments with collisions, in which agents send no messages and must select distinct arms."""
