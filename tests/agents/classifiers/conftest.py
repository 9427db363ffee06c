import numpy as np
import pytest

from phasescout.campaign.readings import Pattern
from phasescout.physics.diffraction import Crystal, powder_pattern

CRYSTALS = {"FCC": Crystal.fcc(3.615), "BCC": Crystal.bcc(2.88), "HCP": Crystal.hcp(2.63, 4.12)}
Q = np.linspace(2, 7, 1000)


@pytest.fixture
def powder():
    """`powder(FCC=0.6, HCP=0.4)` is a noisy pattern of real lattices."""
    rng = np.random.default_rng(0)

    def measure(q=Q, strain=0.0, counts=100.0, background=1.0, **shares):
        lines = sum(share * powder_pattern(CRYSTALS[name].expanded(strain), q) for name, share in shares.items())
        return Pattern(q, rng.poisson(counts * (lines + background * (0.4 + 2 / q))).astype(float))

    return measure
