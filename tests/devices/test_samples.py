import pickle
from collections import Counter

import numpy as np
import pytest

from phasescout.devices.diffractometer import PowderDiffractometer, Replay
from phasescout.devices.magnet import HoneycombMagnet
from phasescout.devices.samples import FourPhase, Mislabelled, TableSample, TwoPhase


def test_two_phase_readings_are_sure_far_from_the_boundary_and_doubtful_on_it():
    sample = TwoPhase()
    assert sample({"x1": 1, "x2": 1.6}) == {"phase": "above", "epsilon": pytest.approx(0.01)}
    assert sample({"x1": 1, "x2": 0.4}) == {"phase": "below", "epsilon": pytest.approx(0.01)}
    on_it = [sample({"x1": 0, "x2": 0}) for _ in range(400)]
    assert np.mean([each["phase"] == "above" for each in on_it]) == pytest.approx(0.5, abs=0.08)
    assert 0.45 < max(each["epsilon"] for each in on_it) <= 0.51


def test_a_seed_fixes_the_noise_yet_each_copy_sent_to_a_worker_has_its_own():
    def through_workers(sample):
        return [pickle.loads(pickle.dumps(sample))({"x1": 1, "x2": 1})["epsilon"] for _ in range(5)]

    assert through_workers(TwoPhase(3)) == through_workers(TwoPhase(3)) != through_workers(TwoPhase(4))
    assert len(set(through_workers(TwoPhase(3)))) == 5


def test_three_phases_meet_at_the_triple_point_and_a_fourth_lies_at_high_pressure():
    sample = FourPhase()
    around = [(219, 0.11), (221, 0.12), (220, 0.09), (200, 500)]
    assert [sample({"T_K": t, "P_MPa": p})["phase"] for t, p in around] == ["solid I", "liquid", "vapour", "solid II"]


def test_a_table_answers_with_its_nearest_row_whatever_the_units():
    sample = TableSample([[0, 300, 5], [1, 400, 5], [0, 900, 5]], ["x", "T", "P"], ["A", "B", "C"])
    assert [sample({"x": x, "T": t, "P": 5})["phase"] for x, t in [(0.1, 400), (0.9, 300), (0, 800)]] == list("ABC")


@pytest.mark.parametrize(
    ("points", "phases", "message"),
    [([[0, 1]], ["A"], "shape"), ([[0], [1]], ["A"], "2 points but 1 phases"), ([[np.nan]], ["A"], "finite")],
)
def test_a_table_that_does_not_add_up_is_refused(points, phases, message):
    with pytest.raises(ValueError, match=message):
        TableSample(points, ["x"], phases)


def test_wrong_labels_come_at_their_share_and_are_spread_over_the_other_phases():
    sample = Mislabelled(TableSample([[0], [1], [2]], ["x"], list("ABC")), 0.2)
    counts = Counter(sample({"x": 0})["phase"] for _ in range(2000))
    assert [counts[phase] / 2000 for phase in "ABC"] == pytest.approx([0.8, 0.1, 0.1], abs=0.025)


def test_the_magnet_is_annealed_afresh_and_gives_its_texture():
    magnet, point = HoneycombMagnet(), {"D_over_J": 0.05, "h_over_J": 0.125}
    first, second = magnet(point), magnet(point)
    assert first["texture"].shape == (2, 50, 50, 3)
    assert first["M"] == pytest.approx(first["texture"][..., 2].mean())
    assert first["M"] != second["M"]
    assert abs(first["Q"]) > 20
    assert magnet({**point, "d_over_J": 0})["M"] == pytest.approx(1)


def strongest_line(reading):
    top = np.argsort(reading["intensity"])[-5:]
    return np.average(reading["q"][top], weights=reading["intensity"][top])


def test_the_diffractometers_lines_lie_where_the_lattice_puts_them_and_move_as_it_expands():
    diffractometer = PowderDiffractometer(bins=4000, counts=1e6)
    cold, hot, alloyed = (
        strongest_line(diffractometer({"x_B": x, "T_K": t})) for x, t in [(0, 300), (0, 900), (0.1, 900)]
    )
    assert cold == pytest.approx(2 * np.pi * np.sqrt(3) / 3.615, abs=0.001)
    assert cold / hot == pytest.approx(1 + 600 * 1.8e-5, abs=0.001)
    assert hot / alloyed == pytest.approx(1.004, abs=0.001)


def test_the_alloy_has_three_solutions_with_a_two_phase_region_between_each_pair():
    diffractometer = PowderDiffractometer()

    def isotherm(temperature):
        return list(dict.fromkeys(diffractometer.phase({"x_B": x, "T_K": temperature}) for x in np.linspace(0, 1, 41)))

    assert isotherm(500) == ["FCC", "FCC+HCP", "HCP"]
    assert isotherm(850) == ["FCC", "BCC+FCC", "BCC", "BCC+HCP", "HCP"]


def test_the_diffractometers_noise_is_that_of_counting():
    diffractometer = PowderDiffractometer()
    first, second = (diffractometer({"x_B": 0.5, "T_K": 500})["intensity"] for _ in range(2))
    scale = first.sum() / second.sum()
    assert ((first - scale * second) / np.sqrt(first + scale**2 * second)).std() == pytest.approx(1, abs=0.1)


def test_replay_serves_the_pattern_measured_nearest():
    replay = Replay([[300], [400]], ["T"], [1, 2, 3], [[5, 6, 7], [8, 9, 10]])
    assert {key: value.tolist() for key, value in replay({"T": 390}).items()} == {
        "q": [1, 2, 3],
        "intensity": [8, 9, 10],
    }
    with pytest.raises(ValueError, match="a row for each of the 2 points"):
        Replay([[300], [400]], ["T"], [1, 2, 3], [[5, 6, 7]])
