"""The assumptions that all bounds on K-armed environments share."""

from jaxbandits.environments.environment import Environment, Instance, validate_k_armed


def prepare_standard_instance(environment: Environment, horizon: int) -> Instance:
    """Prepare `environment`, or raise ValueError if it has a setting that no bound covers."""
    instance = validate_k_armed(environment).prepare(horizon)
    if instance.spec.collisions:
        raise ValueError("the bound requires an environment without collisions")
    if instance.spec.has_agent_means:
        raise ValueError("the bound requires an environment in which all agents have the same means")
    return instance
