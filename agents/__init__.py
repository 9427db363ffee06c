"""Deciding: classifiers, models, the alloy learner, and the agent that follows a document stream."""

import lazy_loader

# Lazily: torch takes seconds to load, and the classifiers and the alloy learner have no use for it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
