"""Regret against an independent float64 implementation and published plots. Table cells are mean±standard error."""

import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.robust.epochs import EpochAlgorithm
from scripts.replicate import corruption
from scripts.replicate.runner import read_bundled
from tests import cases
from tests.helpers import assert_mean, simulate_final_values

pytestmark = pytest.mark.slow

ALGORITHMS = {
    **{f"DRAA c={c}": jb.DRAA(c) for c in (1, 4, 8, 64)},
    **{f"BARBAR c={c}": jb.BARBAR(c) for c in (1, 4)},
    "DRAA c=64, naive": jb.DRAA(estimator="naive"),
    "CBARC c=4": jb.CBARC(),
    "MA-BARBAT c=1": jb.MABARBAT(),
    "CO-UCB": jb.COUCB(),
    "IND-UCB": jb.UCB(clock="round"),
    "CO-AAE": jb.COAAE(),
    "Tsallis-INF": jb.TsallisINF(),
    "uniform": jb.Uniform(),
    "repaired DRAA": jb.RepairedDRAA(),
    "cooperative Tsallis-INF": jb.CooperativeTsallisINF(),
}

# Maps (algorithm, whether arm sets are unequal) to the number of runs and the regret in thousands. The first columns
# are the final regret for each of FLIPPED_ROUNDS, where None means no adversary. The last two are the regret at rounds
# 50,000 and 100,000 with 50,000 flipped rounds.
FLIPPED_ROUNDS = (None, 0, 10_000, 30_000, 50_000, 100_000, 150_000)
PAPER_ENVIRONMENT_REGRET = {
    ("DRAA c=1", True): (200, "566±10 715±11 605±10 812±9 812±10 841±10 855±9 261±3 546±7"),
    ("DRAA c=4", True): (100, "521±11 651±14 514±8 766±14 768±13 868±12 892±12 341±3 588±11"),
    ("DRAA c=8", True): (200, "319±10 537±10 600±5 695±8 1003±10 1103±10 1081±10 414±1 718±5"),
    ("BARBAR c=1", True): (60, "88±1 398±4 516±6 833±8 1163±8 1330±4 1339±4 422±2 844±3"),
    ("BARBAR c=4", True): (60, "182±1 613±5 698±5 984±6 1071±9 1239±4 1244±4 371±2 783±4"),
    ("CO-UCB", True): (12, "8±0.5 115±2 389±5 885±10 1238±10 1401±8 1414±8 468±3 906±6"),
    ("IND-UCB", True): (12, "30±1 264±4 486±6 871±10 1133±11 1353±9 1394±8 453±3 840±7"),
    ("CO-AAE", True): (12, "40±2 407±6 1316±11 1365±10 1378±9 1383±9 1384±9 446±3 912±6"),
    ("Tsallis-INF", True): (4, "- 80±3 - - 942±18 - - 470±1 848±9"),
    ("uniform", True): (200, "711±3 711±3 711±3 711±3 711±3 711±3 711±3 237±1 474±2"),
    ("DRAA c=1", False): (200, "481±17 628±20 725±19 924±17 993±15 984±16 1023±16 318±5 655±9"),
    ("DRAA c=4", False): (100, "349±18 651±29 592±23 840±27 1040±22 1079±21 1076±19 346±7 693±13"),
    ("DRAA c=8", False): (200, "341±12 652±17 506±13 784±11 861±13 1099±11 1096±12 358±4 688±10"),
    ("BARBAR c=1", False): (60, "156±2 497±4 534±5 816±9 1105±10 1299±4 1307±4 403±2 819±4"),
    ("BARBAR c=4", False): (60, "296±2 683±5 714±5 962±5 1002±10 1160±5 1169±5 340±2 741±4"),
    ("CBARC c=4", False): (200, "93±1 442±3 527±3 1340±3 1373±2 1373±2 1373±2 429±1 901±1"),
    ("MA-BARBAT c=1", False): (200, "42±1 251±2 547±7 995±4 1172±7 1424±2 1425±2 461±1 933±1"),
    ("CO-UCB", False): (12, "10±0.5 133±3 410±5 915±8 1275±8 1440±6 1453±6 479±2 930±4"),
    ("IND-UCB", False): (12, "70±2 396±8 560±8 855±9 1070±8 1321±7 1397±6 443±2 794±5"),
    ("CO-AAE", False): (12, "35±1 392±7 1365±9 1413±7 1423±6 1427±6 1428±6 462±2 942±4"),
    ("Tsallis-INF", False): (4, "- 149±2 - - 911±8 - - 474±2 835±2"),
    ("uniform", False): (200, "733±3 733±3 733±3 733±3 733±3 733±3 733±3 244±1 489±2"),
}

# The final regret with 0, 1,000 and 10,000 flipped rounds, first on unequal and then on equal arm sets.
SMALL_ENVIRONMENT_REGRET = {
    "DRAA c=64": "10831±328 17709±242 160579±632 5108±236 35042±911 160076±1687",
    "DRAA c=64, naive": "6657±193 15337±160 161217±501 - - -",
    "DRAA c=1": "85695±2702 90579±2640 174548±3443 140143±6643 128536±5855 243383±7485",
    "BARBAR c=1": "6870±230 13495±306 96595±2408 10322±205 21499±419 120474±1388",
    "CBARC c=4": "- - - 6517±50 18829±164 188450±708",
    "MA-BARBAT c=1": "- - - 3221±20 21039±229 172352±1890",
    "Tsallis-INF": "570±11 6566±317 60182±1697 747±11 9677±564 78637±1764",
    "CO-UCB": "817±9 10779±1418 60568±1613 617±7 5064±16 47340±259",
    "IND-UCB": "2006±13 7892±431 55594±1561 2802±14 6633±18 46435±18",
    "CO-AAE": "3898±39 223960±1948 312807±258 1520±17 367662±3655 448470±18",
    "uniform": "165000 165000 165000 225000 225000 225000",
    "repaired DRAA": "3432±20 15234±76 94746±543 3120±18 20540±248 183571±2193",
    "cooperative Tsallis-INF": "338±9 6709±130 60978±517 189±2 8655±267 78184±1039",
}


def parse_row(text):
    """Return [mean, standard error] for each cell, or None for an empty cell."""
    return [None if cell == "-" else [*map(float, cell.split("±")), 0][:2] for cell in text.split()]


@pytest.mark.parametrize(("name", "has_unequal_arm_sets"), list(PAPER_ENVIRONMENT_REGRET))
def test_regret_matches_independent_results_on_the_draa_paper_environment(name, has_unequal_arm_sets):
    algorithm, (independent_run_count, text) = ALGORITHMS[name], PAPER_ENVIRONMENT_REGRET[name, has_unequal_arm_sets]
    expected = parse_row(text)
    environments = {
        column: cases.create_corruption_a(has_unequal_arm_sets, flipped_rounds)
        for column, flipped_rounds in enumerate(FLIPPED_ROUNDS)
        if expected[column]
    }
    runs = 128 if isinstance(algorithm, EpochAlgorithm) else 9
    regret = jb.simulate(algorithm, environments, horizon=150_000, runs=runs, record=3).data.regret[0] / 1000
    samples_by_column = {column: regret.sel(instance=column)[:, -1] for column in environments}
    samples_by_column |= {7: regret.sel(instance=4)[:, 0], 8: regret.sel(instance=4)[:, 1]}
    for column, samples in samples_by_column.items():
        mean, standard_error = expected[column]
        # A standard error from few runs is unreliable, so the standard deviation of `samples` gives a lower limit.
        standard_error = max(standard_error, samples.std(ddof=1).item() / independent_run_count**0.5)
        rounding_error = 12**-0.5  # The table is rounded to integers.
        assert_mean(samples, mean, np.hypot(standard_error, rounding_error), f"column {column}")


@pytest.mark.parametrize("setting", corruption.PUBLISHED_THOUSANDS)
@pytest.mark.parametrize("name", corruption.BASELINES)
def test_baselines_of_the_bundled_experiment_are_within_3_percent_of_the_published_plots(name, setting):
    job = read_bundled("corruption").jobs[setting]
    regret = job.run(algorithms={name: job.algorithms[name]}).data.regret.isel(time=-1)
    thousands = regret.sel(instance=list(corruption.FLIPPED)).mean("run").squeeze() / 1000
    np.testing.assert_allclose(thousands, corruption.PUBLISHED_THOUSANDS[setting][name], rtol=0.03)


@pytest.mark.parametrize("name", SMALL_ENVIRONMENT_REGRET)
def test_regret_matches_independent_results_on_the_small_environment(name):
    algorithm, row = ALGORITHMS[name], parse_row(SMALL_ENVIRONMENT_REGRET[name])
    columns = [(is_unequal, flipped_rounds) for is_unequal in (True, False) for flipped_rounds in (0, 1000, 10_000)]
    expected = {column: cell for column, cell in zip(columns, row, strict=True) if cell}
    environments = [cases.create_corruption_b(*column) for column in expected]
    data = simulate_final_values(
        algorithm, environments, 100_000, 1024 if isinstance(algorithm, EpochAlgorithm) else 64
    )
    for regret, (column, cell) in zip(data.regret, expected.items(), strict=True):
        assert_mean(regret, *cell, column)
