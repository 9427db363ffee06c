"""A simulated instrument that a campaign file can name by import path, as `phasescout init`'s does."""

from phasescout.devices.detector import SimulationDetector
from phasescout.devices.motor import SimMotor
from phasescout.devices.samples import FourPhase

furnace = SimMotor(name="furnace", limits=(100, 400), position=295, unit="K")
press = SimMotor(name="press", limits=(0, 2000), position=0.1, unit="MPa")
detector = SimulationDetector(FourPhase(), {"T_K": furnace, "P_MPa": press}, name="detector")
