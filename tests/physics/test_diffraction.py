import numpy as np
import pytest

from phasescout.physics.diffraction import Crystal, peaks, powder_pattern, reflections
from phasescout.physics.equilibrium import common_tangent


@pytest.mark.parametrize(
    ("crystal", "squares", "multiplicities"),
    [
        (Crystal.fcc(2 * np.pi), [3, 4, 8, 11, 12], [8, 6, 12, 24, 8]),
        (Crystal.bcc(2 * np.pi), [2, 4, 6, 8, 10, 12], [12, 6, 24, 12, 24, 8]),
    ],
)
def test_cubic_lattices_have_their_allowed_lines_and_multiplicities(crystal, squares, multiplicities):
    lines, strength = reflections(crystal, 3.5)
    assert lines**2 == pytest.approx(squares)
    assert strength / len(crystal.sites) ** 2 == pytest.approx(multiplicities)


def test_hcp_starts_with_100_002_and_101():
    lines, strength = reflections(Crystal.hcp(2.95, 4.68), 3.0)
    q100, q001 = 4 * np.pi / (np.sqrt(3) * 2.95), 2 * np.pi / 4.68
    assert lines == pytest.approx([q100, 2 * q001, np.hypot(q100, q001)])
    assert strength == pytest.approx([6 * 1, 2 * 4, 12 * 3])


def test_a_peak_has_unit_area_and_its_half_width():
    q = np.linspace(-50, 50, 100_001)
    profile = peaks(q, np.zeros(1), np.array([0.1]))[:, 0]
    assert np.trapezoid(profile, q) == pytest.approx(1, abs=1e-3)
    assert np.interp(0.1, q, profile) == pytest.approx(profile.max() / 2)


def test_thermal_motion_damps_a_line_by_the_debye_waller_factor():
    crystal = Crystal.fcc(3.6)
    lines, _ = reflections(crystal, 6)
    ratios = powder_pattern(crystal, lines, displacement=0.02) / powder_pattern(crystal, lines)
    assert ratios == pytest.approx(np.exp(-0.02 * lines**2), rel=0.02)


def test_the_common_tangent_follows_the_lever_rule():
    x = np.linspace(0, 1, 101)
    gibbs = np.stack([(x - 0.2) ** 2, (x - 0.7) ** 2])
    assert np.array(common_tangent(x, gibbs, 0.3)) == pytest.approx(np.array([[0, 0.8, 0.2], [1, 0.2, 0.7]]))
    assert [common_tangent(x, gibbs, overall) for overall in (0, 0.123, 1)] == [
        [(0, 1, 0)],
        [(0, 1, 0.123)],
        [(1, 1, 1)],
    ]
