"""Cluster expansions: lattices, cluster vectors, Monte Carlo and order parameters.

Only `cluster_space` and `mapping` import icet, which is slow to load, so a simulation's workers start without it.
"""
