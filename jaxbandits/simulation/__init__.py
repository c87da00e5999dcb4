"""Running jobs: `simulate`, `identify`, and the stages that they share with tuning and replay.

A job has three stages, and none calls back into an earlier one:

1. Plan. `grid` expands sweeps into cases, `instances` prepares the environments, `cases` binds each algorithm to its
   instances, and `job.create_plan` groups the runs into traced batches. `grid_plan` adds what a `Result` needs.
2. Execute. `job.execute_plan` runs the batches and returns a dataset over cases and runs.
3. Label. `labelling` replaces the case dimension with algorithms, instances and sweeps, and attaches the provenance.
"""
