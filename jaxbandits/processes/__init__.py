"""Processes: an algorithm bound to a problem instance, in the form that the engine executes."""
