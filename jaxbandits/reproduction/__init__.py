"""Reproduction of a result: rerun its job, extend it by more runs, or replay one run round by round."""
