"""The method of Zhu et al., "Active Learning for Discovering Complex Phase Diagrams with Gaussian Processes"."""

from phasescout.agents.mapping.paper.paper_model import PaperModel

__all__ = ["PaperModel"]
