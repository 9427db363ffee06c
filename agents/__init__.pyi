from .mapping.mapper import PhaseMapper as PhaseMapper
