"""The formulas against values computed by hand. The algorithms' tests check that the bounds hold."""

from math import e, log

import numpy as np
import pytest

from jaxbandits import theory

MEANS = [0.75, 0.5, 0.25]
LAI_ROBBINS_CONSTANT = 0.25 / (0.5 * log(4 / 3)) + 0.5 / (0.5 * log(3))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (theory.broadcast_messages([[100, 10, 1], [0, 0, 2]]), [222, 4]),
        (theory.on_demand_messages([100, 10, 1]), 2 * (11 + 2 + 2)),
        (theory.on_demand_messages([100, 7, 1], doubling=True), 2 * (4 + 2 + 2)),
        (theory.elimination_shared_pulls(MEANS, [0, 50, 10**6]), [0, 50, int(6 + 24 * log(1e6) * 36)]),
        (theory.on_demand_regret(MEANS, 2, e), 18 + 6 * 6 + 1.5),
        (theory.on_demand_regret(MEANS, 2, e, elimination=True), 18 + 24 * 6 + 1.5),
        (theory.se_aac_odc_regret(MEANS, e), 392 * 6),
        (theory.se_aac_odc_communication_order(MEANS, 5), 15 * log(4)),
        (theory.se_aac_odc_staleness(10), 36),
        (theory.se_aac_odc_staleness(10, 2, lookahead=1), 31),
        (theory.se_aac_odc_syncs([0, 1, 16], 3, alpha=2), 6),
        (theory.se_aac_odc_messages(2, 4, 2), 27),
        (theory.se_aac_odc_pulls(MEANS, 3, e, alpha=2), [np.inf, 518, 134]),
        (theory.se_aac_odc_pulls(MEANS, 3, e, alpha=2, exploration=2), [np.inf, 2054, 518]),
        (theory.lf_relay_regret(MEANS, e), LAI_ROBBINS_CONSTANT),
        (theory.lf_relay_communication_order(MEANS, 2), 9 * 2 * 16 + 8),
        (theory.lf_relay_leader_pulls([4000, 0], 5120), 4000 - 10 * 129),
    ],
)
def test_formula_matches_expected_value(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_communication_order_rejects_equal_means():
    with pytest.raises(ValueError, match="must not all be equal"):
        theory.lf_relay_communication_order([0.5, 0.5], 2)
