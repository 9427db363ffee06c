"""The alloy learner: a cluster expansion trained by active learning. It needs the extra `alloy`."""
