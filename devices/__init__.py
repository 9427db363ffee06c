"""Simulated ophyd devices, and the samples that they measure."""

import lazy_loader

# Lazily: every worker process imports this package for its sample, and has no use for ophyd.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
