import pytest

import jaxbandits as jb
from jaxbandits import protocols, theory
from tests import cases


@pytest.mark.parametrize(
    ("environment", "ttl", "gaps", "sizes", "hardnesses"),
    [
        (
            cases.BRIDGE8,
            3,
            [0.375, 0.25, 0.125, 0.25, 0],
            [[5, 5, 4, 1, 0], [3, 3, 2, 1, 0], [2, 2, 2, 1, 0], [2, 2, 2, 1, 0]],
            [69.3333, 40, 33.3333, 33.3333],
        ),
        (
            cases.HUB12,
            4,
            [0.5625, 0.3125, 0.3125, 0.375, 0.3125, 0.1875, 0.125, 0],
            [[6, 5, 5, 5, 4, 4, 1, 0], [5, 4, 4, 4, 4, 4, 1, 0], [3, 2, 2, 3, 2, 2, 1, 0], [2, 2, 2, 2, 2, 2, 1, 0]],
            [98.1333, 87.2889, 51.2, 46.7556],
        ),
    ],
)
def test_covers_and_bounds_match_reference_values(environment, ttl, gaps, sizes, hardnesses):
    all_protocols = (
        protocols.Silent(),
        protocols.OneHop(),
        protocols.FloodingWithAbsorption(ttl),
        protocols.Flooding(ttl),
    )
    for protocol, expected, hardness in zip(all_protocols, sizes, hardnesses, strict=True):
        covers = theory.clique_covers(environment, protocol)
        assert (covers.sizes.tolist(), covers.gaps.tolist(), covers.exact.all()) == (expected, gaps, True)
        assert theory.network_regret_constant(environment, protocol) == (pytest.approx(12 * hardness, abs=1e-3), True)
    assert theory.absorption_price(environment, ttl) == (pytest.approx(hardnesses[2] - hardnesses[3], abs=1e-4), True)


def test_large_graph_is_not_reported_as_exact():
    price = theory.absorption_price(cases.create_network_environment(cases.PAPER_GRAPHS["ER"]))
    assert price.value > 0
    assert not price.exact


@pytest.mark.parametrize(
    ("environment", "protocol", "message"),
    [
        (cases.HUB12, protocols.Flooding(echo=True), "without echo"),
        (cases.HUB12, protocols.Gossip(), "protocol must be Flooding"),
        (cases.HUB12, protocols.Flooding(-1), "ttl must be"),
        (cases.HUB12.replace(graph=jb.graphs.Lossy(None, 0.1)), protocols.Flooding(), "reliable graph"),
    ],
)
def test_bound_rejects_unsupported_protocol_or_environment(environment, protocol, message):
    with pytest.raises(ValueError, match=message):
        theory.network_regret_constant(environment, protocol)
