"""The pattern in a reading's data, checked."""

import numpy as np

from phasescout.agents.classifiers.data import Array, Data, Failed, Unclassifiable, numbers, value
from phasescout.agents.classifiers.reduction import LOWEST_SATURATION
from phasescout.campaign.readings import Pattern
from phasescout.campaign.settings.classifier import PatternSettings

FEWEST_BINS = 16


def pattern_in(data: Data, settings: PatternSettings) -> Pattern:
    """The part of the pattern that lies in the settings' range, on a rising axis."""
    axis, intensity = (
        numbers(value(data, key), f'"{key}"').astype(float) for key in (settings.axis, settings.intensity)
    )
    if intensity.size == 0:
        raise Unclassifiable(f'the pattern is empty: "{settings.intensity}" has no values')
    if intensity.ndim != 1 or axis.shape != intensity.shape:
        advice = " A 2-D frame needs [classifier.reduction]" if intensity.ndim > 1 else ""
        raise Failed(
            f'"{settings.axis}" has shape {axis.shape} and "{settings.intensity}" has {intensity.shape}, '
            f"but a pattern is two 1-D arrays of one length.{advice}"
        )
    if not np.isfinite(axis).all():
        raise Failed(f'"{settings.axis}" holds NaN or infinity')
    pattern = cropped(Pattern(axis, intensity), settings.range)
    if (bad := pattern.axis[~np.isfinite(pattern.intensity)]).size:
        raise Failed(
            f'"{settings.intensity}" is NaN or infinite in {bad.size} of {pattern.axis.size} bins, '
            f"from {settings.axis} = {bad[0]:g} to {bad[-1]:g}"
        )
    _check_exposure(pattern.intensity)
    return pattern


def cropped(pattern: Pattern, bounds: tuple[float, float] | None) -> Pattern:
    """Sorted by its axis, with the mean of any samples at one position, and cut to `bounds`."""
    axis, intensity = pattern.axis, pattern.intensity
    if (np.diff(axis) <= 0).any():
        axis, positions = np.unique(axis, return_inverse=True)
        intensity = np.bincount(positions, intensity) / np.bincount(positions)
    inside = np.ones(len(axis), bool) if bounds is None else (bounds[0] <= axis) & (axis <= bounds[1])
    if inside.sum() < FEWEST_BINS:
        where = "" if bounds is None else f" between {bounds[0]:g} and {bounds[1]:g}"
        raise Failed(
            f"the pattern runs from {axis[0]:g} to {axis[-1]:g} and has {inside.sum()} bins{where}, "
            f"where at least {FEWEST_BINS} are needed"
        )
    return Pattern(axis[inside], intensity[inside])


def _check_exposure(intensity: Array) -> None:
    top = intensity.max()
    if top == intensity.min():
        raise Unclassifiable(f"the pattern is {'saturated' if top >= LOWEST_SATURATION else 'empty'}: all is {top:g}")
    at_top = intensity == top
    # Flat tops. Few counts tie by chance, and a coarse pattern that was resampled has two equal neighbours.
    if np.count_nonzero(at_top[:-2] & at_top[1:-1] & at_top[2:]) and len(np.unique(intensity)) > 50:
        raise Unclassifiable(f"the pattern is saturated: {at_top.sum()} bins are cut off at {top:g}")
