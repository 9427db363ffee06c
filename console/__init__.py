"""What a person touches: the command line, figures and the web page."""

import lazy_loader

# Lazily, so that the command line starts without matplotlib. The names are in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
