"""Canonical Metropolis Monte Carlo, with the moves of mchammer's `CanonicalAnnealing`.

Each variable's field is kept up to date (see `couplings`), so a trial costs a few look-ups, and only an accepted swap
touches the neighbours.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.constants import Boltzmann, electron_volt

from phasescout.physics.alloy.couplings import NONE, Couplings, Layout, fold
from phasescout.physics.alloy.lattice import Floats, Indices, Occupations, Supercell

BOLTZMANN = Boltzmann / electron_volt
_STEPS_AT_ONCE = 1 << 16

# These kernels allocate nothing, so numba's runtime can be off. Its reference counts would double the time of a step.
_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy", forceinline=True, _nrt=False)  # type: ignore[call-overload]


@dataclass(frozen=True)
class Trajectory:
    """F frames: the occupations (F, N), and the energies (F,) in eV a site."""

    occupations: Occupations
    energies: Floats


class _State(NamedTuple):
    """The occupations (N,), each variable's value and field (C * V + 1,), and room to work in."""

    occupations: Occupations
    values: NDArray[np.uint8]
    fields: Floats
    met: NDArray[np.uint32]
    changes: Floats


def random_occupations(
    supercell: Supercell, counts: Mapping[tuple[str, ...], Indices], rng: np.random.Generator
) -> Occupations:
    """(N,) with the given number of each species on each sublattice."""
    occupations = np.zeros(supercell.sites, np.int8)
    for allowed, basis in supercell.lattice.sublattices.items():
        occupations[supercell.sites_of(basis)] = rng.permutation(np.repeat(np.arange(len(allowed)), counts[allowed]))
    return occupations


def anneal(
    supercell: Supercell,
    parameters: Floats,
    start: Occupations,
    temperatures: tuple[float, float],
    *,
    intervals: int,
    interval: int,
    rng: np.random.Generator,
) -> Trajectory:
    """Cool linearly between two temperatures in K. The frames are the start, and one after each `interval` trials."""
    layout, couplings = fold(supercell, parameters)
    variables = len(layout.bases)
    state = _State(
        occupations=start.copy(),
        values=np.append(np.zeros(variables, np.uint8), np.uint8(1)),
        fields=np.append(couplings.fields[layout.bases], 0.0),
        met=np.empty(layout.conditions.shape[1], np.uint32),
        changes=np.empty(couplings.terms.shape[2]),
    )
    frames = np.tile(start, (intervals + 1, 1))
    energies = np.full(intervals + 1, _fill(layout, couplings, state))
    swaps = _Swaps(supercell, start)
    hot, cold = temperatures
    chunk = max(_STEPS_AT_ONCE // interval, 1)
    for done in range(0, intervals if len(swaps.sites) else 0, chunk):
        part = slice(done, min(done + chunk, intervals) + 1)
        steps = np.arange(part.start * interval, (part.stop - 1) * interval).reshape(-1, interval)
        thermal = BOLTZMANN * (hot + (cold - hot) * (steps + 1) / (intervals * interval))
        # To accept a rise below kT times an exponential deviate is the Metropolis rule.
        allowances = thermal * rng.standard_exponential(steps.shape)
        _run(
            layout,
            couplings,
            state,
            swaps.sites,
            *swaps.draw(steps.shape, rng),
            allowances,
            frames[part],
            energies[part],
        )
    return Trajectory(frames, energies / supercell.sites)


class _Swaps:
    """Draws pairs of unlike atoms on one sublattice.

    `sites` is sorted by sublattice and species, and stays so if two entries trade places when their atoms do. Pairs
    of places in it can therefore be drawn in advance.
    """

    def __init__(self, supercell: Supercell, occupations: Occupations) -> None:
        places: list[tuple[int, int, int, int, int]] = []
        for basis in supercell.lattice.sublattices.values():
            sites, start = supercell.sites_of(basis), len(places)
            for species in np.unique(occupations[sites]):
                alike, block = sites[occupations[sites] == species].tolist(), len(places)
                if unlike := len(sites) - len(alike):
                    places += [(site, start, unlike, block, len(alike)) for site in alike]
        columns = np.array(places, np.int64).reshape(-1, 5).T.copy()
        self.sites, self._start, self._unlike, self._block, self._alike = columns

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Indices, Indices]:
        first = rng.integers(len(self.sites), size=shape)
        second = self._start[first] + (rng.random(shape) * self._unlike[first]).astype(np.int64)
        return first, second + (second >= self._block[first]) * self._alike[first]


@_kernel
def _run(
    layout: Layout,
    couplings: Couplings,
    state: _State,
    sites: Indices,
    first: Indices,
    second: Indices,
    allowances: Floats,
    frames: Occupations,
    energies: Floats,
) -> None:
    """Try the swaps (F, interval) between places in `sites`, and fill all but the first of F + 1 frames."""
    occupations, energy = state.occupations, energies[0]
    for frame in range(len(first)):
        for step in range(first.shape[1]):
            p, q = first[frame, step], second[frame, step]
            i, j = sites[p], sites[q]
            a, b = occupations[i], occupations[j]
            flips = (
                layout.variable_of[i, a],
                layout.variable_of[i, b],
                layout.variable_of[j, b],
                layout.variable_of[j, a],
            )
            change = _energy_change(layout, couplings, state, flips)
            if change <= allowances[frame, step]:
                for variable in flips:
                    if variable != NONE:
                        _flip(layout, couplings, state, variable)
                sites[p], sites[q], occupations[i], occupations[j] = j, i, b, a
                energy += change
        energies[frame + 1] = energy
        for site in range(len(occupations)):
            frames[frame + 1, site] = occupations[site]


@_kernel
def _fill(layout: Layout, couplings: Couplings, state: _State) -> float:
    """Raise the variables from 0 to match the occupations, and return the energy."""
    energy = couplings.empty
    for site in range(len(state.occupations)):
        variable = layout.variable_of[site, state.occupations[site]]
        if variable != NONE:
            energy += state.fields[variable]
            _flip(layout, couplings, state, variable)
    return energy


@_kernel
def _energy_change(layout: Layout, couplings: Couplings, state: _State, flips: tuple[int, int, int, int]) -> float:
    """For two variables of one site and two of another: their fields, and the couplings between the two sites."""
    change = 0.0
    for one in range(4):
        v = flips[one]
        if v == NONE:
            continue
        slope = state.fields[v]
        for other in range(2 if one >= 2 else 0):
            w = flips[other]
            if w != NONE:
                slope += _direction(state, w) * _coupling(layout, couplings, state, v, w)
        change += _direction(state, v) * slope
    return change


@_kernel
def _direction(state: _State, variable: int) -> float:
    return 1.0 - 2.0 * float(state.values[variable])


@_kernel
def _coupling(layout: Layout, couplings: Couplings, state: _State, v: int, w: int) -> float:
    base = layout.bases[v]
    slot = layout.slots[base, layout.origins[v] + layout.places[w]]
    if slot == NONE:
        return 0.0
    coupling: float = couplings.terms[base, -1, slot]
    if slot < layout.sizes[base, 1]:
        for index in range(_find_met(layout, state, v)):
            coupling += couplings.terms[base, state.met[index], slot]
    return coupling


@_kernel
def _flip(layout: Layout, couplings: Couplings, state: _State, v: int) -> None:
    """Flip a variable, and bring its neighbours' fields up to date."""
    base, direction, changes = layout.bases[v], _direction(state, v), state.changes
    terms, neighbours = couplings.terms[base], layout.neighbours[v]
    reach, close = layout.sizes[base, 0], layout.sizes[base, 1]
    for slot in range(reach):
        changes[slot] = terms[-1, slot]
    for index in range(_find_met(layout, state, v)):
        row = terms[state.met[index]]
        for slot in range(close):
            changes[slot] += row[slot]
    for slot in range(reach):
        state.fields[neighbours[slot]] += direction * changes[slot]
    state.values[v] ^= 1


@_kernel
def _find_met(layout: Layout, state: _State, v: int) -> int:
    """List in `state.met` the sets of conditions that hold round a variable, and return how many they are."""
    base, neighbours, found = layout.bases[v], layout.neighbours[v], 0
    conditions = layout.conditions[base]
    for group in range(layout.sizes[base, 2]):
        holds = state.values[neighbours[conditions[group, 0]]]
        for column in range(1, conditions.shape[1]):
            holds &= state.values[neighbours[conditions[group, column]]]
        # No branch: one that depends on a random alloy is mispredicted half the time.
        state.met[found] = group
        found += holds
    return found
