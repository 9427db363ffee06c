"""Rewrite icet's `ClusterSpace` as the polynomials of a `Lattice`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import spglib
from ase.data import atomic_numbers
from icet import ClusterSpace
from icet.tools.geometry import call_spglib

from phasescout.physics.alloy.lattice import Floats, Lattice

# The cell (x, y, z) and the variable of each factor.
Monomial: TypeAlias = tuple[tuple[int, int, int, int], ...]


def lattice_of(space: ClusterSpace, vacancy: str = "X") -> Lattice:
    """The lattice whose cluster vectors equal those of `space`."""
    species = tuple(tuple(sorted(allowed)) for allowed in space.chemical_symbols)
    terms: defaultdict[Monomial, Floats] = defaultdict(lambda: np.zeros(len(space)))
    terms[()][0] = 1.0
    for monomial, columns, coefficients in _expand(space, species):
        terms[monomial][columns] += coefficients
    constant = terms.pop(())
    order = max(3, *map(len, terms))  # Monte Carlo's tables expect room for a triplet.
    factors = np.array([monomial + monomial[:1] * (order - len(monomial)) for monomial in terms])
    weights = np.array(list(terms.values()))
    _, first, kinds = np.unique(weights.round(12), axis=0, return_index=True, return_inverse=True)
    primitive = space.primitive_structure
    sites = primitive.cell.array, primitive.get_scaled_positions(), [species.index(allowed) for allowed in species]
    return Lattice(
        cell=primitive.cell.array,
        positions=primitive.positions,
        species=species,
        vacancy=vacancy,
        rotations=call_spglib(spglib.get_symmetry, sites, symprec=space.symprec)["rotations"].astype(int),
        offsets=factors[..., :3],
        variables=factors[..., 3],
        kinds=kinds,
        weights=weights[first],
        constant=constant,
    )


def _expand(space: ClusterSpace, species: tuple[tuple[str, ...], ...]) -> Iterator[tuple[Monomial, slice, Floats]]:
    """Multiply out each cluster's point functions: a monomial, the cluster functions that it enters, and how much."""
    first_variable = np.cumsum([0] + [len(allowed) - 1 for allowed in species]).tolist()
    functions = [_point_functions(space, site, allowed) for site, allowed in enumerate(species)]
    columns = slice(0, 1)
    for orbit in space.orbit_list.orbits:
        factors = [functions[site] for site in orbit.sites]
        products = np.array([_product(factors, element) for element in orbit.cluster_vector_elements])
        columns = slice(columns.stop, columns.stop + len(products))
        products /= len(orbit.clusters)
        for sites, offsets in zip(orbit.all_sites, np.array(orbit.all_site_offsets).tolist(), strict=True):
            for choice in np.ndindex(products.shape[1:]):
                chosen = sorted(
                    (*offset, first_variable[site] + index - 1)
                    for site, offset, index in zip(sites, offsets, choice, strict=True)
                    if index
                )
                x0, y0, z0, _ = chosen[0] if chosen else (0, 0, 0, 0)
                yield tuple((x - x0, y - y0, z - z0, v) for x, y, z, v in chosen), columns, products[:, *choice]


def _point_functions(space: ClusterSpace, site: int, allowed: tuple[str, ...]) -> Floats:
    """(m - 1, m): each point function of a site with m species, as a constant and a coefficient for each variable."""
    count = len(allowed)
    numbering = space.species_maps[site]
    values = np.zeros((count - 1, count))
    for function, index in np.ndindex(values.shape):
        values[function, index] = space.evaluate_cluster_function(
            count, function, numbering[atomic_numbers[allowed[index]]]
        )
    values[:, 1:] -= values[:, :1]
    return values


def _product(factors: list[Floats], element: dict[str, Any]) -> Floats:
    """(m_1, ..., m_k): one cluster function on k sites, which is a mean over equivalent orders of its factors."""
    indices = np.array(element["multicomponent_vector"])[element["site_permutations"]]
    products = [reduce(np.multiply.outer, map(np.ndarray.__getitem__, factors, row)) for row in indices]
    return np.asarray(np.mean(products, axis=0))
