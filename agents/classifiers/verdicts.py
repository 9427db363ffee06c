"""From distances to a probability for each name."""

from collections.abc import Mapping, Sequence

import numpy as np

from phasescout.agents.classifiers.data import Array

# Rarer names are left out, so that the map is not given phases that nothing speaks for.
_LEAST_PROBABILITY = 0.001
_LEAST_MIXTURE = 0.1


def likelihoods(sharp: Array, coarse: Array) -> Array:
    """Probabilities (..., K) from the distances (..., K) to the phases.

    The power law has no scale, so it serves phases that differ by a slight splitting as well as those that share no
    peak. The exponential rules out a phase whose peaks are elsewhere.
    """
    logs = -2 * np.log(sharp + 1e-7) - 10 * coarse
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    probabilities: Array = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities


def beyond(value: Array | float, threshold: Array | float) -> Array:
    """A soft `value > threshold`: one half at the threshold, 0.99 at 1.8 times it, and never above 0.999."""
    odds = np.minimum((np.asarray(value, dtype=float) / threshold) ** 8, 999)
    probability: Array = odds / (1 + odds)
    return probability


def named(names: Sequence[str], probabilities: Array) -> dict[str, float]:
    kept = np.flatnonzero(probabilities >= min(_LEAST_PROBABILITY, probabilities.max())).tolist()
    total = probabilities[kept].sum()
    return {names[place]: float(probabilities[place] / total) for place in kept}


def blended(phase: Mapping[str, float], other: str, probability: float) -> dict[str, float]:
    """`other` with this probability, and otherwise `phase`."""
    if probability < _LEAST_MIXTURE:
        return dict(phase)
    blend = {name: (1 - probability) * share for name, share in phase.items()}
    blend[other] = blend.get(other, 0.0) + probability
    return blend


def mixture_name(first: str, second: str, known: Sequence[str] = ()) -> str:
    """`A+B`, in alphabetical order unless a known name has the same parts in another."""
    parts = {*first.split("+"), *second.split("+")}
    return next((name for name in known if set(name.split("+")) == parts), "+".join(sorted(parts)))
