"""Generate docs/compatibility.md by binding every built-in algorithm to every standard environment."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxbandits.algorithms.cooperative import Cooperative
from jaxbandits.algorithms.policies.policy import Policy
from jaxbandits.algorithms.policies.ucb import UCB
from jaxbandits.algorithms.protocols import Broadcast, OnDemand, Protocol
from jaxbandits.algorithms.quantile.identifier import Identifier
from jaxbandits.conformance.environments import create_contextual_environment, create_k_armed_environments
from jaxbandits.core.pytree import Struct
from jaxbandits.environments.contextual.environment import ContextualEnvironment
from jaxbandits.environments.environment import Environment
from jaxbandits.experiments import components
from jaxbandits.processes.best_arm import BestArmInstance
from jaxbandits.processes.binding import BestArmBinder, bind_algorithm, prepare_instance
from jaxbandits.results.tables import to_markdown

HORIZON = 60
PAGE_PATH = Path(__file__).parent.parent / "docs" / "compatibility.md"
CHECK_MARK = "✓"

_PAGE_TEMPLATE = """\
# Compatibility

Each algorithm makes assumptions about its environment. In the tables below, {check_mark} means that a combination is
supported. For an empty cell, `simulate` or `identify` raises an error that gives the reason, before anything is
compiled. Every algorithm has its default parameters, unless its name shows another.

`python -m scripts.compatibility` generates this page from the library's validation code.

## Algorithms and environments

Each column is a small environment. The baseline has three agents and four Bernoulli arms. Every agent is active in
every round, may pull every arm, and can send messages to every other agent. The other columns differ from it as
follows.

| Column | Difference from the baseline |
| --- | --- |
| random activity | In each round, an agent is active only with some probability (`activity.Random`). |
| unequal arm sets | Each agent may pull a different subset of the arms (`arm_sets`). |
| incomplete graph | Messages travel only along the links of a path graph (`graph`). |
| lossy links | The links of that graph lose messages at random (`graphs.Lossy`). |
| changing graph | Starting from that graph, links appear and disappear over time (`graphs.EdgeMarkov`). |
| directed graph | Messages travel in one direction around a cycle (a networkx `DiGraph`). |
| delays | Messages arrive after random delays (`channels.RandomDelay`). |
| quantization | Real values are sent in two bits (`channels.Quantize`). |
| private noise | Senders add noise to real values (`channels.PrivateNoise`). |
| Byzantine agents | One agent sends false reports (`channels.Byzantine`). |
| reward delay | Each reward reaches its agent after a random delay (`reward_delay`). |
| adversary | An adversary corrupts some rewards (`adversaries.Flip`). |
| post-action adversary | An adversary sees each pull before it corrupts the reward (`adversaries.OracleAttack`). |
| means per agent | Each agent has its own means (`arms.Bernoulli(means[agent, arm])`). |
| collisions | Agents that pull the same arm earn nothing, but observe its draw (`collisions="sensing"`). |
| changing means | The arms' means change during a run (`arms.Changing`). |
| Gaussian arms | The rewards are Gaussian, and so unbounded (`arms.Gaussian`). |
| heavy tails | The rewards have a Pareto distribution (`arms.Pareto`). |
| contextual | The arms are feature vectors, and one client acts per round (`ContextualEnvironment`). |

The algorithms for best-arm identification run with `identify`, and have a single agent. They are
{identifier_names}.

{environment_table}
## Policies and protocols

A policy chooses the arms of one agent, and a protocol decides which samples the agents share.
`Cooperative(policy, protocol)` combines the two. This table shows each policy (row) with each protocol (column) in the
baseline environment. "(doubling)" stands for the argument `doubling=True`.

{protocol_table}"""


class Combination(NamedTuple):
    """The contents of one table cell."""

    algorithm: Struct
    environment: Environment | ContextualEnvironment


type Cells = dict[tuple[str, str], Combination]
"""Combinations by (row label, column label)."""


def create_protocols() -> dict[str, Protocol]:
    """Return every protocol that sends messages, by label."""
    protocols = {name: cls() for name, cls in components.find_components("protocol").items() if name != "Silent"}
    return protocols | {f"{cls.__name__}(doubling)": cls(doubling=True) for cls in (Broadcast, OnDemand)}


def create_algorithms() -> dict[str, Struct]:
    """Return every algorithm with its defaults, and UCB with every protocol, by label."""
    classes = components.find_components("algorithm")
    algorithms = {name: cls() for name, cls in classes.items() if cls is not Cooperative}
    return algorithms | {
        f"UCB with {name}": Cooperative(UCB(), protocol) for name, protocol in create_protocols().items()
    }


def create_environment_cells() -> Cells:
    """Return each algorithm in each environment. Best-arm identification has a single agent."""
    environments = create_k_armed_environments() | {"contextual": create_contextual_environment()}
    return {
        (row, column): Combination(
            algorithm, environment.replace(num_agents=None) if isinstance(algorithm, Identifier) else environment
        )
        for row, algorithm in create_algorithms().items()
        for column, environment in environments.items()
    }


def create_protocol_cells() -> Cells:
    """Return each policy with each protocol, in the baseline environment."""
    baseline = create_k_armed_environments()["baseline"]
    return {
        (row, column): Combination(Cooperative(policy, protocol), baseline)
        for row, policy in create_algorithms().items()
        if isinstance(policy, Policy)
        for column, protocol in create_protocols().items()
    }


def is_supported(combination: Combination) -> bool:
    """Return whether the algorithm can be bound to the environment."""
    algorithm, environment = combination
    try:
        if isinstance(algorithm, Identifier):
            BestArmBinder(None, pull_by_pull=False)(algorithm, [BestArmInstance.from_environment(environment)])
        else:
            bind_algorithm(algorithm, [prepare_instance(environment, HORIZON)])
    except (TypeError, ValueError):
        return False
    return True


def render_table(cells: Cells) -> str:
    """Return a Markdown table with a check mark in each supported cell, sorted by row label."""
    rows: dict[str, dict[str, str]] = {}
    for (row, column), combination in cells.items():
        rows.setdefault(row, {})[column] = CHECK_MARK if is_supported(combination) else ""
    return to_markdown(pd.DataFrame.from_dict(rows, orient="index").sort_index(key=lambda index: index.str.casefold()))


def render_page() -> str:
    """Return the text of docs/compatibility.md."""
    identifiers = sorted(name for name, algorithm in create_algorithms().items() if isinstance(algorithm, Identifier))
    return _PAGE_TEMPLATE.format(
        check_mark=CHECK_MARK,
        identifier_names=", ".join(f"`{name}`" for name in identifiers),
        environment_table=render_table(create_environment_cells()),
        protocol_table=render_table(create_protocol_cells()),
    )


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
