"""What a campaign is, and what is kept of it."""

import lazy_loader

# Lazily, so that `phasescout status` need not wait for numpy. The names are in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
