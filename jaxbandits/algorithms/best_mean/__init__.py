"""Identification of the arm with the largest mean, by one agent or several."""
