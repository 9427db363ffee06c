"""Weights that carry values from a map's N points to P pixels: sparse (P, N), with empty rows where no map is."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, kron
from scipy.spatial import Delaunay, KDTree

from phasescout.console.geometry.frame import Array

NEIGHBOURS = 8  # for each coefficient of a fitted plane
WIDEST_GAP = 10  # between scattered points, in typical spacings; a wider one is left blank
SHEAR = 2.0**-6  # exact in binary, so that points on a line stay on it


def is_grid(points: Array) -> bool:
    """Say whether (N, 2) points fill a good part of the grid that their values span."""
    return len(np.unique(points[:, 0])) * len(np.unique(points[:, 1])) <= 8 * len(points)


def along_line(points: Array, pixels: Array) -> csr_array:
    """Interpolate linearly between (N,) points."""
    order = np.argsort(points)
    levels = points[order]
    right = np.searchsorted(levels, pixels).clip(min=1).clip(max=len(levels) - 1)
    gaps = levels[right] - levels[right - 1]
    share = np.divide(pixels - levels[right - 1], gaps, out=np.zeros(len(pixels)), where=gaps > 0)
    step = _regular_step(np.unique(levels))
    bridged = gaps < 1.5 * step if step else np.ones(len(pixels), bool)
    weights = np.column_stack([1 - share, share]) * bridged[:, None]
    return _sparse(weights, order[np.column_stack([right - 1, right])], len(points))


def across_plane(points: Array, pixels: Array) -> csr_array:
    """Interpolate linearly between (N, 2) points in unit coordinates, which do not all lie on one line."""
    if on_grid := is_grid(points):
        levels = [np.unique(column) for column in points.T]
        points, pixels = (
            np.column_stack([_in_steps(column, its) for column, its in zip(each.T, levels, strict=True)])
            for each in (points, pixels)
        )
    # A grid's cell splits into triangles in two ways. Either alone gives a sawtooth, so take the mean of both.
    first, second = (_triangulated(points, pixels, sign, on_grid) for sign in (1, -1))
    return _sparse(np.hstack([first[0], second[0]]), np.hstack([first[1], second[1]]), len(points))


def through_cloud(points: Array, pixels: Array) -> csr_array:
    """Fit a plane through the nearest of (N, e) points in unit coordinates, for a slice on which few of them lie.

    This is moving least squares. A plain average would bend a straight boundary round every point.
    """
    tree, size = KDTree(points), points.shape[1] + 1
    ranks = np.arange(1, min(NEIGHBOURS * size, len(points)) + 1)
    distances, neighbours = tree.query(pixels, ranks)
    reach = distances[:, -1:] * (1 + 1e-6) + 1e-9
    nearness = (1 - (distances / reach) ** 2) ** 4
    offsets = (points[neighbours] - pixels[:, None]) / reach[..., None]
    basis = np.concatenate([np.ones((*distances.shape, 1)), offsets], axis=-1)
    moments = (basis * nearness[..., None]).transpose(0, 2, 1) @ basis
    # Slopes are damped, so that neighbours on one line, or all to one side, give no wild plane.
    moments += np.diag([0, *[1e-3] * (size - 1)]) * moments[:, :1, :1]
    weights = nearness * (basis @ np.linalg.inv(moments)[..., :1])[..., 0]
    spacing = np.median(tree.query(points[:: len(points) // 200 + 1], [min(4 * size, len(points))])[0])
    return _sparse(weights * (distances[:, :1] <= 1.2 * spacing + 1e-9), neighbours, len(points))


def enlarging(known: NDArray[np.bool_], side: int) -> csr_array:
    """Interpolate from the `known` pixels of a coarse square raster to a fine one, with `side` pixels to a row."""
    line = along_line(np.linspace(0, 1, len(known)), np.linspace(0, 1, side))
    weights = csr_array(kron(line, line) * known.ravel())
    totals = weights.sum(axis=1)
    return csr_array(weights * np.where(totals > 0.5, 1 / totals.clip(min=0.5), 0)[:, None])


def _triangulated(points: Array, pixels: Array, sign: int, on_grid: bool) -> tuple[Array, NDArray[np.int_]]:
    """Return the (P, 3) barycentric weights of each pixel, and the points that they belong to."""
    shear = np.array([[1, 0], [sign * SHEAR, 1]])
    mesh = Delaunay(points @ shear)
    corners = points[mesh.simplices]
    sides = corners - np.roll(corners, 1, axis=1)
    if on_grid:
        # By Pick's theorem, a larger triangle covers a grid point that the map leaves out.
        solid = np.abs(np.linalg.det(sides[:, :2])) < 1.5
    else:
        longest = np.linalg.norm(sides, axis=2).max(axis=1)
        solid = longest <= WIDEST_GAP * np.median(longest)
    # A pixel on the rim of a hole is nudged to the solid side by one of the two signs.
    pixels = pixels @ shear + sign * np.array([1e-7, 0.6e-7])
    found = mesh.find_simplex(pixels, tol=1e-5)
    transform = mesh.transform[found]
    two = np.einsum("pij,pj->pi", transform[:, :2], pixels - transform[:, 2])
    weights = np.column_stack([two, 1 - two.sum(axis=1)]).clip(min=0)
    return np.where(((found >= 0) & solid[found])[:, None], weights, 0), mesh.simplices[found]


def _regular_step(levels: Array) -> float | None:
    """The spacing of sorted values that are evenly spaced but for a few gaps."""
    gaps = np.diff(levels)
    if len(gaps) < 4:
        return None
    step = float(np.median(gaps))
    return step if np.mean(np.abs(gaps / step - 1) < 0.01) >= 0.8 and gaps.min() > 0.99 * step else None


def _in_steps(values: Array, levels: Array) -> Array:
    """Count values in steps of a grid with these levels. Beyond its ends they count as far outside."""
    gaps = np.diff(levels)
    steps = np.concatenate([[0], np.rint(gaps / (_regular_step(levels) or gaps)).cumsum()])
    beyond = (values < levels[0] - 1e-9) | (values > levels[-1] + 1e-9)
    return np.where(beyond, -1.0, np.interp(values, levels, steps))


def _sparse(weights: Array, columns: NDArray[np.int_], count: int) -> csr_array:
    totals = weights.sum(axis=1, keepdims=True)
    shares = weights / np.where(totals > 0, totals, 1)
    starts = np.arange(0, weights.size + 1, weights.shape[1])
    return csr_array((shares.ravel(), columns.ravel(), starts), shape=(len(weights), count))
