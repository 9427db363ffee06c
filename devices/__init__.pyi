from .detector import SimulationDetector as SimulationDetector
from .motor import SimMotor as SimMotor
