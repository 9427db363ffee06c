"""Numerical kernels of matter: the spin lattice, powder diffraction and cluster expansions."""
