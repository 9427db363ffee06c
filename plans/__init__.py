"""Bluesky plans that ask, move and measure. Importing them loads neither torch nor tiled."""

from phasescout.plans.scout import Outcome, scout

__all__ = ["Outcome", "scout"]
