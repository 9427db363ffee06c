"""Mapping a phase diagram: `PhaseMapper` in `mapper`, over the models in `fields` and `paper`."""
