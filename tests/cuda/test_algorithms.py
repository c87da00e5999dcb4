"""Each algorithm gives the same runs on both backends, and compiles for a T4 and an H100."""

import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import channels, protocols
from jaxbandits.engine.backends.cuda import nvrtc
from jaxbandits.engine.backends.cuda.backend import CudaBackend
from tests.algorithms.mailbox_helpers import MAILBOX_UCB, EchoedPayload
from tests.cases import (
    BEST_ARM_CASES,
    BEST_MEAN_CASES,
    CONTEXTUAL_CASES,
    EASY_QUANTILE_ARMS,
    K_ARMED_CASES,
    create_contextual_environment,
    create_k_armed_environment,
)
from tests.cuda.helpers import force_lane_count, run_on_cpu
from tests.helpers import assert_datasets_close, mark_slow

SEED = 2**40 + 5
CASES = {name: (algorithm, create_k_armed_environment(traits)) for name, (algorithm, traits) in K_ARMED_CASES.items()}
CASES |= {
    name: (algorithm, create_contextual_environment())
    for name, algorithm in CONTEXTUAL_CASES.items()
    if not algorithm.is_kernel_method
}
CASES |= {name: (algorithm, jb.Environment(EASY_QUANTILE_ARMS)) for name, algorithm in BEST_ARM_CASES.items()}
CASES |= BEST_MEAN_CASES
CASES["FwA on 40 agents"] = (
    jb.Cooperative(jb.UCB(), protocols.FloodingWithAbsorption(3)),
    jb.Environment(
        jb.arms.Gaussian(np.linspace(0, 1, 30)),
        arm_sets=np.random.default_rng(0).random((40, 30)) < 0.4,
        graph=nx.barabasi_albert_graph(40, 2, seed=0),
    ),
)
CASES["AAE-ODC, delays"] = K_ARMED_CASES["AAE-ODC"][0], create_k_armed_environment("even random link delays")
_FAULTY_CHANNEL = [jb.channels.Delay(1), jb.channels.Quantize(2), jb.channels.Byzantine(1, "random")]
CASES |= {
    f"{type(protocol).__name__} with false reports": (
        jb.Cooperative(jb.UCB(), protocol),
        create_k_armed_environment("even", num_agents=5).replace(
            arms=jb.arms.Uniform([0.0, 0.3], [0.6, 1.0]), channel=_FAULTY_CHANNEL, reward_delay=2
        ),
    )
    for protocol in (protocols.TrimmedMean(), protocols.Flooding(2), protocols.Broadcast(doubling=True))
}
CASES["Exp3-Coop, lossy and delayed"] = (
    jb.Exp3Coop(ttl=2),
    jb.Environment(
        jb.arms.Bernoulli([0.2, 0.5, 0.8]),
        graph=jb.graphs.Lossy(nx.wheel_graph(7), 0.3),
        channel=channels.Delay(1),
        common_rewards=True,
    ),
)
CASES["AsyncLinUCB with response times"] = (
    CONTEXTUAL_CASES["AsyncLinUCB"],
    create_contextual_environment().replace(response_times=jb.response_times.LogNormal([1, 20, 3])),
)
CASES["mailbox, every channel part"] = (
    MAILBOX_UCB,
    create_k_armed_environment("uneven").replace(
        graph=jb.graphs.Lossy(nx.cycle_graph(3, nx.DiGraph), 0.2),
        channel=[
            channels.Delay(np.arange(9).reshape(3, 3)),
            channels.RandomDelay([0.5, 0.5]),
            channels.Quantize(3),
            channels.PrivateNoise(4.0),
            channels.Byzantine(1, "lure"),
        ],
    ),
)
CASES["mailbox, every payload part"] = (
    EchoedPayload(),
    create_k_armed_environment("changing").replace(
        channel=[channels.Delay(2), channels.PrivateNoise(4.0), channels.Byzantine(1, "random")]
    ),
)
IN_CI = {"AAE-ODC", "Thompson-FwA", "DRAA", "FedLinUCB", "QPAC"}
ALL_CASES = [name if name in IN_CI else mark_slow(name) for name in CASES]


def run_case(name, **options):
    algorithm, environment = CASES[name]
    if name in BEST_ARM_CASES | BEST_MEAN_CASES:
        return jb.identify(algorithm, environment, runs=6, seed=SEED, **options)
    return jb.simulate(algorithm, environment, horizon=150, runs=6, record=4, seed=SEED, **options)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ALL_CASES)
def test_the_backends_agree_pull_for_pull(name):
    expected = run_on_cpu(run_case, name).data
    for lane_count in (None, 5) if name in IN_CI else (None, 5, 64):
        with force_lane_count(lane_count):
            result = run_case(name, backend="cuda")
        assert result.backend == "cuda"
        assert_datasets_close(result.data, expected, rtol=1e-9)


@pytest.mark.parametrize("name", [name if name == "AAE-ODC" else mark_slow(name) for name in CASES])
def test_it_compiles_for_a_t4_and_an_h100(name, monkeypatch):
    from scripts.emulator.device import H100, T4

    compiled = []

    def compile_all(self, traced, tile_size, device):
        for target in T4, H100:
            for source in CudaBackend(target).generate_sources(traced):
                assert source.shared_bytes <= target.shared_bytes - 1024
                compiled.append(nvrtc.compile_cubin(source.code, target.architecture))
        raise InterruptedError

    monkeypatch.setattr(CudaBackend, "compile", compile_all)
    with pytest.raises(InterruptedError):
        run_case(name, backend="cuda", cores=1)
    assert [cubin[:4] for cubin in compiled] == [b"\x7fELF"] * 4


@pytest.mark.parametrize("name", ["QLUCB", "sliding-window UCB", "FedLinUCB", "FwA, ER"])
def test_large_tables_are_updated_in_place(name):
    from scripts.benchmark.disassembly import get_compilation_key
    from scripts.benchmark.rows import ROWS
    from scripts.emulator.device import H100

    backend = CudaBackend(H100)
    traced = backend.trace(get_compilation_key(ROWS[name]()))
    assert backend.generate_sources(traced).advance.scratch_bytes < traced.state_bytes / 20
