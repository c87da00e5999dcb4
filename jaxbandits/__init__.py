"""Batched simulation of bandit algorithms that cooperate under limited communication."""

from jaxbandits import ops, read, theory
from jaxbandits.algorithms import protocols
from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.asynchronous.lf_relay import LFRelay
from jaxbandits.algorithms.asynchronous.se_aac_odc import SEAACODC
from jaxbandits.algorithms.contextual.algorithm import ClientContext, ContextualAlgorithm, Prediction, Pull, SyncTraffic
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
from jaxbandits.algorithms.mailbox import Inbox, Mailbox
from jaxbandits.algorithms.policies.bayes_ucb import BayesUCB
from jaxbandits.algorithms.policies.elimination import Elimination
from jaxbandits.algorithms.policies.epsilon_greedy import EpsilonGreedy
from jaxbandits.algorithms.policies.exp3 import Exp3
from jaxbandits.algorithms.policies.kl_ucb import KLUCB
from jaxbandits.algorithms.policies.moss import MOSS
from jaxbandits.algorithms.policies.nonstationary_ucb import DiscountedUCB, SlidingWindowUCB
from jaxbandits.algorithms.policies.policy import Policy, RandomizedPolicy, View
from jaxbandits.algorithms.policies.soft_elim import SoftElim
from jaxbandits.algorithms.policies.thompson import Thompson
from jaxbandits.algorithms.policies.tsallis_inf import TsallisINF
from jaxbandits.algorithms.policies.ucb import UCB
from jaxbandits.algorithms.policies.uniform import Uniform
from jaxbandits.algorithms.protocols import Protocol
from jaxbandits.algorithms.quantile.matched import MatchedQuantile
from jaxbandits.algorithms.quantile.one_bit import OneBitQuantile
from jaxbandits.algorithms.quantile.one_bit_mean import OneBitMean
from jaxbandits.algorithms.quantile.qlucb import QLUCB
from jaxbandits.algorithms.quantile.qpac import QPAC
from jaxbandits.algorithms.quantile.quban import QuBan
from jaxbandits.algorithms.quantile.successive_elimination import QuantileElimination
from jaxbandits.algorithms.reward_arrivals import RewardArrivals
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
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import Traffic
from jaxbandits.conformance.check import check
from jaxbandits.conformance.suite import ConformanceError
from jaxbandits.core.distributed import join_hosts
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.sweep import Sweep
from jaxbandits.core.validation import Validator, parameter
from jaxbandits.environments import activity, adversaries, arms, channels, graphs, payloads
from jaxbandits.environments.adversaries import Adversary, AdversaryContext, PostActionAdversary
from jaxbandits.environments.contextual import arrivals, response_times, tasks
from jaxbandits.environments.contextual.environment import ContextualEnvironment, ContextualSpec
from jaxbandits.environments.contextual.task import Offer, TaskSpec
from jaxbandits.environments.environment import Environment
from jaxbandits.environments.random_specs import RandomArmSets, RandomLocalMeans, RandomMeans
from jaxbandits.environments.spec import ProblemSpec, RewardSpec
from jaxbandits.ops import RandomStream, kernels, run_key
from jaxbandits.processes.contextual import ContextualSnapshot
from jaxbandits.processes.k_armed import Snapshot
from jaxbandits.reproduction.replay import replay
from jaxbandits.reproduction.rerun import extend, rerun
from jaxbandits.results import tables
from jaxbandits.results.frontier import Frontier
from jaxbandits.results.gradient import Gradient
from jaxbandits.results.identification import Identification
from jaxbandits.results.loading import load
from jaxbandits.results.merging import merge
from jaxbandits.results.replay import Replay
from jaxbandits.results.result import Result
from jaxbandits.results.status import Status
from jaxbandits.results.tuning import Tuning
from jaxbandits.serialization.decode import arguments
from jaxbandits.simulation.identify import identify
from jaxbandits.simulation.job import Interrupted
from jaxbandits.simulation.simulate import simulate
from jaxbandits.simulation.single_run import Simulation
from jaxbandits.tuning.expected import Expected, expected
from jaxbandits.tuning.frontier import frontier
from jaxbandits.tuning.gradient import gradient
from jaxbandits.tuning.tune import tune

__version__ = "0.2.0"

__all__ = [
    "BARBAR",
    "CBARC",
    "COAAE",
    "COUCB",
    "DDUCB",
    "DPE2",
    "DRAA",
    "KLUCB",
    "MABARBAT",
    "MOSS",
    "PFUCB",
    "QLUCB",
    "QPAC",
    "SEAACODC",
    "UCB",
    "UCBTCOM",
    "Adversary",
    "AdversaryContext",
    "Algorithm",
    "ApproxDisKernelUCB",
    "AsyncKernelUCB",
    "AsyncLinUCB",
    "BayesUCB",
    "ClientContext",
    "ConformanceError",
    "ContextualAlgorithm",
    "ContextualEnvironment",
    "ContextualSnapshot",
    "ContextualSpec",
    "CoopUCB2",
    "Cooperative",
    "CooperativeTsallisINF",
    "DecUCB",
    "DisKernelUCB",
    "DisLinUCB",
    "DiscountedUCB",
    "Elimination",
    "Environment",
    "EpsilonGreedy",
    "Exp3",
    "Exp3Coop",
    "Expected",
    "FedLinUCB",
    "FedUCB",
    "Forgetting",
    "Frontier",
    "GosInE",
    "Gradient",
    "Identification",
    "Inbox",
    "Interrupted",
    "LFRelay",
    "LinTS",
    "Mailbox",
    "MatchedQuantile",
    "NKernelUCB",
    "NLinUCB",
    "Offer",
    "OneBitMean",
    "OneBitQuantile",
    "OneKernelUCB",
    "OneLinUCB",
    "Policy",
    "PostActionAdversary",
    "Prediction",
    "ProblemSpec",
    "Protocol",
    "Pull",
    "QuBan",
    "QuantileElimination",
    "RandomArmSets",
    "RandomLocalMeans",
    "RandomMeans",
    "RandomStream",
    "RandomizedPolicy",
    "RepairedDRAA",
    "Replay",
    "Result",
    "RewardArrivals",
    "RewardSpec",
    "RoundContext",
    "Samples",
    "Simulation",
    "SlidingWindowUCB",
    "Snapshot",
    "SoftElim",
    "Status",
    "Struct",
    "Sweep",
    "SyncTraffic",
    "TaskSpec",
    "Thompson",
    "Traffic",
    "TsallisINF",
    "Tuning",
    "Uniform",
    "Validator",
    "View",
    "activity",
    "adversaries",
    "arguments",
    "arms",
    "arrivals",
    "channels",
    "check",
    "expected",
    "extend",
    "frontier",
    "gradient",
    "graphs",
    "identify",
    "join_hosts",
    "kernels",
    "load",
    "merge",
    "ops",
    "parameter",
    "payloads",
    "protocols",
    "read",
    "replay",
    "rerun",
    "response_times",
    "run_key",
    "simulate",
    "static",
    "tables",
    "tasks",
    "theory",
    "tune",
]
