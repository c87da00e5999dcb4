"""The names under which result files and experiment files refer to built-in components.

The keys of `REGISTRY` are part of both file formats, as are the field names of its classes. Renaming a class changes
only its value in the table. A new built-in component needs an entry.
"""

from collections.abc import Collection

from jaxbandits.algorithms import protocols
from jaxbandits.algorithms.asynchronous.lf_relay import LFRelay
from jaxbandits.algorithms.asynchronous.se_aac_odc import SEAACODC
from jaxbandits.algorithms.contextual.approx_dis_kernel_ucb import ApproxDisKernelUCB
from jaxbandits.algorithms.contextual.async_kernel_ucb import AsyncKernelUCB
from jaxbandits.algorithms.contextual.async_lin_ucb import AsyncLinUCB
from jaxbandits.algorithms.contextual.dis_kernel_ucb import DisKernelUCB
from jaxbandits.algorithms.contextual.dis_lin_ucb import DisLinUCB
from jaxbandits.algorithms.contextual.exact import NKernelUCB, OneKernelUCB
from jaxbandits.algorithms.contextual.fed_lin_ucb import FedLinUCB
from jaxbandits.algorithms.contextual.lin_ts import LinTS
from jaxbandits.algorithms.contextual.linear import NLinUCB, OneLinUCB
from jaxbandits.algorithms.cooperative import Cooperative
from jaxbandits.algorithms.federated.fed_ucb import FedUCB
from jaxbandits.algorithms.federated.pf_ucb import PFUCB
from jaxbandits.algorithms.forgetting import Forgetting
from jaxbandits.algorithms.policies.bayes_ucb import BayesUCB
from jaxbandits.algorithms.policies.elimination import Elimination
from jaxbandits.algorithms.policies.epsilon_greedy import EpsilonGreedy
from jaxbandits.algorithms.policies.exp3 import Exp3
from jaxbandits.algorithms.policies.kl_ucb import KLUCB
from jaxbandits.algorithms.policies.moss import MOSS
from jaxbandits.algorithms.policies.nonstationary_ucb import DiscountedUCB, SlidingWindowUCB
from jaxbandits.algorithms.policies.soft_elim import SoftElim
from jaxbandits.algorithms.policies.thompson import Thompson
from jaxbandits.algorithms.policies.tsallis_inf import TsallisINF
from jaxbandits.algorithms.policies.ucb import UCB
from jaxbandits.algorithms.policies.uniform import Uniform
from jaxbandits.algorithms.quantile.matched import MatchedQuantile
from jaxbandits.algorithms.quantile.one_bit import OneBitQuantile
from jaxbandits.algorithms.quantile.one_bit_mean import OneBitMean
from jaxbandits.algorithms.quantile.qlucb import QLUCB
from jaxbandits.algorithms.quantile.qpac import QPAC
from jaxbandits.algorithms.quantile.quban import QuBan
from jaxbandits.algorithms.quantile.successive_elimination import QuantileElimination
from jaxbandits.algorithms.rivals.coop_ucb2 import CoopUCB2
from jaxbandits.algorithms.rivals.dducb import DDUCB
from jaxbandits.algorithms.rivals.dec_ucb import DecUCB
from jaxbandits.algorithms.rivals.dpe2 import DPE2
from jaxbandits.algorithms.rivals.exp3_coop import Exp3Coop
from jaxbandits.algorithms.rivals.gosine import GosInE
from jaxbandits.algorithms.rivals.ucb_tcom import UCBTCOM
from jaxbandits.algorithms.robust.barbar import BARBAR
from jaxbandits.algorithms.robust.baselines import COAAE, COUCB
from jaxbandits.algorithms.robust.cbarc import CBARC
from jaxbandits.algorithms.robust.cooperative_tsallis import CooperativeTsallisINF
from jaxbandits.algorithms.robust.draa import DRAA, RepairedDRAA
from jaxbandits.algorithms.robust.ma_barbat import MABARBAT
from jaxbandits.core.pytree import Struct, get_fields
from jaxbandits.environments import activity, adversaries, arms, channels, graphs
from jaxbandits.environments.contextual import arrivals, response_times, tasks
from jaxbandits.environments.contextual.environment import ContextualEnvironment
from jaxbandits.environments.environment import Environment
from jaxbandits.environments.random_specs import RandomArmSets, RandomLocalMeans, RandomMeans
from jaxbandits.ops import CompensatedSum, Tally, kernels

_POLICIES: dict[str, type[Struct]] = {
    "EpsilonGreedy": EpsilonGreedy,
    "Exp3": Exp3,
    "TsallisINF": TsallisINF,
    "SoftElim": SoftElim,
    "Uniform": Uniform,
    "UCB": UCB,
    "Elimination": Elimination,
    "KLUCB": KLUCB,
    "MOSS": MOSS,
    "BayesUCB": BayesUCB,
    "DiscountedUCB": DiscountedUCB,
    "SlidingWindowUCB": SlidingWindowUCB,
    "Thompson": Thompson,
}
REGISTRY: dict[str, dict[str, type[Struct]]] = {
    "algorithm": {
        **_POLICIES,
        "LFRelay": LFRelay,
        "SEAACODC": SEAACODC,
        "Cooperative": Cooperative,
        "DPE2": DPE2,
        "GosInE": GosInE,
        "UCBTCOM": UCBTCOM,
        "OneBitMean": OneBitMean,
        "QuBan": QuBan,
        "CoopUCB2": CoopUCB2,
        "DDUCB": DDUCB,
        "DecUCB": DecUCB,
        "Exp3Coop": Exp3Coop,
        "PFUCB": PFUCB,
        "FedUCB": FedUCB,
        "BARBAR": BARBAR,
        "CBARC": CBARC,
        "DRAA": DRAA,
        "RepairedDRAA": RepairedDRAA,
        "CooperativeTsallisINF": CooperativeTsallisINF,
        "MABARBAT": MABARBAT,
        "COUCB": COUCB,
        "COAAE": COAAE,
        "ApproxDisKernelUCB": ApproxDisKernelUCB,
        "AsyncKernelUCB": AsyncKernelUCB,
        "OneKernelUCB": OneKernelUCB,
        "NKernelUCB": NKernelUCB,
        "DisKernelUCB": DisKernelUCB,
        "NLinUCB": NLinUCB,
        "OneLinUCB": OneLinUCB,
        "AsyncLinUCB": AsyncLinUCB,
        "DisLinUCB": DisLinUCB,
        "FedLinUCB": FedLinUCB,
        "LinTS": LinTS,
        "MatchedQuantile": MatchedQuantile,
        "OneBitQuantile": OneBitQuantile,
        "QLUCB": QLUCB,
        "QPAC": QPAC,
        "QuantileElimination": QuantileElimination,
    },
    "policy": _POLICIES,
    "protocol": {
        "Flooding": protocols.Flooding,
        "FloodingWithAbsorption": protocols.FloodingWithAbsorption,
        "ProbabilisticFlooding": protocols.ProbabilisticFlooding,
        "Gossip": protocols.Gossip,
        "RCL": protocols.RCL,
        "TrimmedMean": protocols.TrimmedMean,
        "OneHop": protocols.OneHop,
        "Broadcast": protocols.Broadcast,
        "OnDemand": protocols.OnDemand,
        "Silent": protocols.Silent,
        "ToHolders": protocols.ToHolders,
    },
    "arms": {
        "Bernoulli": arms.Bernoulli,
        "Gaussian": arms.Gaussian,
        "Cauchy": arms.Cauchy,
        "Pareto": arms.Pareto,
        "LogNormal": arms.LogNormal,
        "Uniform": arms.Uniform,
        "Discrete": arms.Discrete,
        "Constant": arms.Constant,
        "Empirical": arms.Empirical,
        "SideBySide": arms.SideBySide,
        "Mixture": arms.Mixture,
        "LowerBoundInstance": arms.LowerBoundInstance,
        "Sampled": arms.Sampled,
        "AsSubGaussian": arms.AsSubGaussian,
        "AsBounded": arms.AsBounded,
        "Changing": arms.Changing,
    },
    "means": {"RandomMeans": RandomMeans, "RandomLocalMeans": RandomLocalMeans},
    "arm_sets": {"RandomArmSets": RandomArmSets},
    "graph": {
        "Edges": graphs.Edges,
        "Lossy": graphs.Lossy,
        "EdgeMarkov": graphs.EdgeMarkov,
        "Path": graphs.Path,
        "Ring": graphs.Ring,
        "Star": graphs.Star,
        "Grid": graphs.Grid,
        "Complete": graphs.Complete,
        "ErdosRenyi": graphs.ErdosRenyi,
        "BarabasiAlbert": graphs.BarabasiAlbert,
        "Blocks": graphs.Blocks,
    },
    "activity": {
        "Always": activity.Always,
        "Random": activity.Random,
        "Spells": activity.Spells,
        "Periodic": activity.Periodic,
        "Window": activity.Window,
        "Function": activity.Function,
        "Trace": activity.Trace,
        "Log": activity.Log,
    },
    "adversary": {
        "Flip": adversaries.Flip,
        "Suppress": adversaries.Suppress,
        "Lure": adversaries.Lure,
        "Erase": adversaries.Erase,
        "Watchful": adversaries.Watchful,
        "SuppressPulled": adversaries.SuppressPulled,
        "OracleAttack": adversaries.OracleAttack,
    },
    "channel": {
        "Delay": channels.Delay,
        "RandomDelay": channels.RandomDelay,
        "Quantize": channels.Quantize,
        "PrivateNoise": channels.PrivateNoise,
        "Byzantine": channels.Byzantine,
    },
    "task": {
        "Labelled": tasks.Labelled,
        "BreastCancer": tasks.BreastCancer,
        "Ratings": tasks.Ratings,
        "Linear": tasks.Linear,
        "Cosine": tasks.Cosine,
        "Cubic": tasks.Cubic,
        "Function": tasks.Function,
    },
    "arrivals": {
        "Uniform": arrivals.Uniform,
        "RoundRobin": arrivals.RoundRobin,
        "Weighted": arrivals.Weighted,
        "Trace": arrivals.Trace,
    },
    "response_times": {"Exponential": response_times.Exponential, "LogNormal": response_times.LogNormal},
    "kernel": {"Gaussian": kernels.Gaussian, "Matern": kernels.Matern, "Linear": kernels.Linear},
    "environment": {"Environment": Environment, "ContextualEnvironment": ContextualEnvironment},
    # Containers that a user-defined component may hold in a field.
    "value": {"Forgetting": Forgetting, "Tally": Tally, "CompensatedSum": CompensatedSum},
}
"""The built-in classes by role and stored name. A name is unique within a role, but not across roles."""

FIELD_ROLES = {
    "algorithm": "algorithm",
    "policy": "policy",
    "protocol": "protocol",
    "arms": "arms",
    "components": "arms",
    "means": "means",
    "arm_sets": "arm_sets",
    "graph": "graph",
    "activity": "activity",
    "adversary": "adversary",
    "channel": "channel",
    "reward_delay": "channel",
    "task": "task",
    "arrivals": "arrivals",
    "response_times": "response_times",
    "kernel": "kernel",
}
"""The role of the components in a field, by field name."""

_STORED_NAMES = {cls: name for classes in REGISTRY.values() for name, cls in classes.items()}


def get_stored_name(cls: type[Struct]) -> str | None:
    """Return the stored name of `cls`, or None if it is not registered. Subclasses do not inherit a name."""
    return _STORED_NAMES.get(cls)


def find_class(name: str, role: str | None, field_names: Collection[str]) -> type[Struct]:
    """Return the registered class of a stored component.

    Args:
        name: The stored name.
        role: The role that the enclosing field gives, or None if it gives none, as in a user-defined component.
        field_names: The stored fields. Without a role, they select among the classes that share `name`.

    Raises:
        ValueError: If no class matches, or if the class lacks one of `field_names`.
    """
    candidates = [cls for cls, stored_name in _STORED_NAMES.items() if stored_name == name]
    if role is not None and name in REGISTRY[role]:
        candidates = [REGISTRY[role][name]]
    elif len(candidates) > 1:
        candidates = [cls for cls in candidates if _get_field_names(cls) == set(field_names)]
    if not candidates or not _get_field_names(candidates[0]).issuperset(field_names):
        raise ValueError(
            f"this version of jaxbandits has no component {name!r} with the fields {list(field_names)}; "
            "open the result with the version that saved it"
        )
    return candidates[0]


def _get_field_names(cls: type[Struct]) -> set[str]:
    return {field.name for field in get_fields(cls)}
