"""Deciding: classifiers, models, and the agent that follows a document stream."""
