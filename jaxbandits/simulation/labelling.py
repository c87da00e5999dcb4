"""Turning the dataset of `execute_plan` into the data of a `Result`."""

import json
from collections.abc import Hashable

import numpy as np
import xarray as xr

from jaxbandits.core.padding import pad_array
from jaxbandits.environments.environment import Instance
from jaxbandits.results.compatibility import IDENTITY
from jaxbandits.results.dimensions import SWEEPS, mask_padding
from jaxbandits.simulation.grid import SweepGrid
from jaxbandits.simulation.grid_plan import GridPlan
from jaxbandits.simulation.instances import LABEL_FIELDS, Instances
from jaxbandits.simulation.job import MACHINES

AGENT_MEANS = "agent_means"


def label_dataset(data: xr.Dataset, plan: GridPlan) -> xr.Dataset:
    """Replace the case dimension with the grid's dimensions, and add coordinates, instance data and provenance."""
    machines, run_count, first_run = data.attrs[MACHINES], data.sizes["run"], plan.run_numbers.start
    data = data.assign_coords(run=np.arange(first_run, first_run + run_count), time=plan.run_plan.recording_times)
    data = _unstack_cases(data, plan.grid)
    data = _add_instance_data(data, plan.instances, plan.grid.get_variant_indices())
    if plan.grid.has_single_environment:
        data = data.isel(instance=0)
    data = plan.provenance.attach_to(data, run_count, machines, plan.run_plan.batches)
    return data if plan.code_identity is None else data.assign_attrs({IDENTITY: json.dumps(plan.code_identity)})


def _unstack_cases(data: xr.Dataset, grid: SweepGrid) -> xr.Dataset:
    """Replace the first dimension of each variable with (algorithm, instance, *sweeps)."""
    is_one_to_one = grid.cell_count == len(grid.cases)

    def unstack_variable(variable: xr.Variable) -> xr.Variable:
        values, indices = variable.values, grid.case_indices
        values = values.reshape(indices.shape + values.shape[1:]) if is_one_to_one else values[indices]
        return xr.Variable((*grid.coordinates, *variable.dims[1:]), values, variable.attrs)

    variables = {name: unstack_variable(array.variable) for name, array in data.data_vars.items()}
    affected_algorithms = {
        name: [label for label in grid.algorithm_labels if name in grid.get_sweep_names(label)]
        for name in grid.sweep_names
    }
    attributes = {SWEEPS: json.dumps(affected_algorithms)} if affected_algorithms else {}
    return xr.Dataset(variables, {**grid.labelled_coordinates, **data.coords}, attributes)


def _add_instance_data(data: xr.Dataset, instances: Instances, variant_indices: xr.Variable) -> xr.Dataset:
    """Add the sizes, agent and arm labels, means and links of the instances, and mask their padding."""
    run_count = data.sizes["run"] if instances.is_drawn else 1
    by_variant = np.stack([np.broadcast_to(indices[:run_count], run_count) for indices in instances.indices])
    dims, indices = (*variant_indices.dims, "run"), by_variant[variant_indices.values]
    if not instances.is_drawn:
        dims, indices = dims[:-1], indices[..., 0]

    sizes = {name: (dims, instances.shapes[indices, axis]) for axis, name in enumerate(("num_agents", "num_arms"))}
    coordinates: dict[str, object] = {name: size for name, size in sizes.items() if name not in data.dims}
    for axis, (dim, field) in enumerate(LABEL_FIELDS.items()):
        if dim == "arm" and dim not in data.dims:
            continue
        labels, counts = [getattr(instance, field, None) for instance in instances.padded], instances.shapes[:, axis]
        max_count = counts.max()
        is_shared = labels[0] is not None and all(names == labels[0] for names in labels)
        coordinates[dim] = instances.get_axis_labels()[dim] if is_shared else np.arange(max_count)
        if any(labels) and not is_shared:
            rows = (names or range(count) for names, count in zip(labels, counts, strict=True))
            texts = np.array([[*map(str, row), *[""] * (max_count - len(row))] for row in rows])
            coordinates[f"{dim}_label"] = (*dims, dim), texts[indices]
    data = mask_padding(data.assign_coords(coordinates), {name: xr.Variable(*size) for name, size in sizes.items()})
    return _add_means_and_links(data, instances, dims, indices) if isinstance(instances.padded[0], Instance) else data


def _add_means_and_links(
    data: xr.Dataset, instances: Instances, dims: tuple[Hashable, ...], indices: np.ndarray
) -> xr.Dataset:
    """Add the arm means and link ends of K-armed instances. `indices` holds an instance index over `dims`."""
    arm_counts = instances.shapes[:, 1:]
    shape = (int(arm_counts.max()),)
    tables = [np.atleast_2d(instance.arms.means) for instance in instances.unpadded]
    means = np.stack([pad_array(table.mean(0), shape) for table in tables])
    means = np.where(np.arange(means.shape[1]) < arm_counts, means, np.nan)
    data = data.assign({"arm_means" if "means" in data.dims else "means": ((*dims, "arm"), means[indices])})
    if any(instance.spec.has_agent_means for instance in instances.unpadded):
        agent_means = np.full((len(tables), *instances.shapes.max(0)), np.nan)
        for padded, table, (num_agents, num_arms) in zip(agent_means, tables, instances.shapes, strict=True):
            padded[:num_agents, :num_arms] = table
        if AGENT_MEANS in data.variables:
            raise ValueError(f"the name {AGENT_MEANS!r} is already in use, because each agent has its own means")
        data[AGENT_MEANS] = (*dims, "agent", "arm"), agent_means[indices]
    if instances.padded[0].spec.recorded_links is not None:
        ends = np.stack([instance.spec.recorded_links for instance in instances.padded])
        is_link = ends != ends[..., ::-1]  # Both ends of a padding entry are 0.
        data["link_ends"] = (*dims, "link", "end"), np.where(is_link, ends, -1)[indices]
        data = mask_padding(data, {})
    return data
