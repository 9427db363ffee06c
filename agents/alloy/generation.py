"""One generation: anneal a pool, and pick from it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from phasescout.agents.alloy.ensemble import Ensemble
from phasescout.agents.alloy.pool import PoolDesign
from phasescout.agents.alloy.selection import best_of_each, reduce_variance
from phasescout.campaign.alloy_files import Profile
from phasescout.physics.alloy.cluster_vectors import cluster_vector
from phasescout.physics.alloy.lattice import Floats, Lattice, Structure, as_matrix

# If so many random pools cannot fill a generation, the supercells are taken to hold no more.
_ATTEMPTS = 20


@dataclass(frozen=True)
class Pick:
    rule: str
    structure: Structure
    note: str = ""


def next_generation(
    design: PoolDesign,
    ensemble: Ensemble,
    known: Floats,
    pending: Floats,
    size: int,
    rule: Literal["variance", "uncertainty"],
    rng: np.random.Generator,
) -> tuple[list[Pick], Profile | None]:
    """Up to `size` structures whose cluster vectors are not `known` (k, P), and the run that gave the first."""
    pool = design.anneal(ensemble.parameters, rng, at_least=size)
    means, deviations = ensemble.predict(pool.vectors)
    known = _with_empty_cell(design.lattice, known)
    if rule == "uncertainty":
        places = best_of_each(list(pool.vectors), list(deviations), known, size)
    else:
        places = reduce_variance(ensemble, pool.vectors.reshape(-1, known.shape[1]), known, pending, size)
    if not places:
        return [], None
    picks = [Pick(rule, pool.structure(place), f"E_std={1e3 * deviations.flat[place]:.3g}meV") for place in places]
    run, frame = pool.locate(places[0])
    return picks, Profile(means[run], deviations[run], frame)


def random_generation(design: PoolDesign, known: Floats, size: int, rng: np.random.Generator) -> list[Pick]:
    """Up to `size` new structures, for when there is no fit to go by, or annealing finds nothing new."""
    known = _with_empty_cell(design.lattice, known)
    picks: list[Pick] = []
    for _ in range(_ATTEMPTS):
        # With no interactions every swap is accepted, so the frames are random.
        pool = design.anneal(np.zeros(known.shape[1]), rng, at_least=size)
        places = best_of_each(list(pool.vectors), list(rng.random(pool.vectors.shape[:2])), known, size - len(picks))
        picks += [Pick("random", pool.structure(place)) for place in places]
        if len(picks) == size:
            break
        known = np.vstack([known, *(pool.vectors[pool.locate(place)] for place in places)])
    return picks


def _with_empty_cell(lattice: Lattice, known: Floats) -> Floats:
    """Count a cell of nothing but vacancies as known, for no calculator can take it."""
    if not all(lattice.vacancy in allowed for allowed in lattice.species):
        return known
    empty = Structure(as_matrix([1, 1, 1]), (lattice.vacancy,) * len(lattice.species))
    return np.vstack([known, cluster_vector(lattice, empty)])
