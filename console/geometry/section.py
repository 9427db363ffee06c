"""One flat slice through a map: a raster over it, and its place on the paper."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

from phasescout.console.geometry import resampling
from phasescout.console.geometry.frame import Array, Frame, Plane
from phasescout.console.geometry.triangle import Triangle

PIXELS = 161  # along each side; 160 steps fall on the points of the usual grids
CLOUD_PIXELS = 41  # a slice through a cloud of points holds no finer detail
MOST_TRIANGULATED = 30_000
MOST_SAMPLES = 1500  # more would hide the map
NEAR = 0.05  # of an axis's range: a reading this close to a slice is drawn on it


class Section:
    """The plane through `held`, which gives a physical value for each of the frame's sliced columns.

    "Paper" coordinates are where things are drawn: physical units on a rectangle, 0 to 1 up a strip, and sides of
    length 1 on a `triangle`.
    """

    def __init__(self, frame: Frame, plane: Plane, held: Mapping[int, float], pixels: int = PIXELS) -> None:
        self.frame, self.plane, self.held = frame, plane, dict(held)
        self._columns = [column for column in plane if column is not None]
        self._anchor = frame.unstraighten(frame.low)
        self._anchor[list(held)] = list(held.values())
        self._anchor = frame.straighten(self._anchor)
        self.triangle: Triangle | None = None
        self._sides = frame.spans[self._columns]
        if frame.is_triangle(plane):
            corners = [frame.balances[plane.x], *self._columns]
            side = float(frame.complete(self._anchor)[corners[0]] - frame.low[corners[0]])
            # At a tetrahedron's tip the other components have no room, and the whole triangle stands for one point.
            side = side if side > 1e-6 * frame.spans[plane.x] else 0.0
            self.triangle = Triangle([frame.title(column) for column in corners], frame.low[corners], side)
            self._sides = np.array([side, side])
        self.shape = (2 if plane.y is None else pixels, pixels)

    @property
    def caption(self) -> list[str]:
        return self.frame.describe(self.held)

    @property
    def limits(self) -> Array:
        """The (2, 2) lower left and upper right corner of a rectangle, on paper."""
        return self.paper(np.array([[0.0, 0.0], [1.0, 1.0]]))

    @cached_property
    def raster(self) -> Array:
        """The (H, W, 2) pixels, as shares of the way along each of the plane's axes."""
        return _raster(self.shape)

    @cached_property
    def inside(self) -> NDArray[np.bool_]:
        """Which of the (H, W) pixels the map covers."""
        points = self.physical(self.raster)
        balances = list(self.frame.balances.values())
        possible = (points[..., balances] >= (self.frame.low - 1e-6 * self.frame.spans)[balances]).all(axis=-1)
        if self.triangle:
            possible &= self.raster.sum(axis=-1) <= 1 + 1e-9
        return np.asarray(possible & (self.sample(np.ones(len(self.frame.points))) > 0.5))

    def sample(self, values: Array) -> Array:
        """Carry (N, ...) values from the map's points to the (H, W, ...) pixels."""
        for weights in self._weights:
            values = weights @ values
        return values.reshape(self.shape + values.shape[1:])

    def physical(self, shares: Array) -> Array:
        """Turn (..., 2) shares of the plane's axes into (..., d) physical points."""
        straight = np.broadcast_to(self._anchor, (*shares.shape[:-1], len(self._anchor))).copy()
        straight[..., self._columns] += shares[..., : len(self._columns)] * self._sides
        return self.frame.complete(straight)

    def paper(self, shares: Array) -> Array:
        """Turn (..., 2) shares of the plane's axes into (..., 2) places on paper."""
        if self.triangle:
            return Triangle.paper(shares)
        paper = np.array(shares, float)
        for side, column in enumerate(self._columns):
            straight = self._anchor[column] + shares[..., side] * self._sides[side]
            paper[..., side] = 10**straight if self.frame.axes[column].log else straight
        return paper

    def shares(self, points: Array) -> Array:
        """Project (n, d) physical points on to the plane, as (n, 2) shares of its axes."""
        shares = np.full((len(points), 2), 0.5)
        above = self.frame.straighten(points) - self._anchor
        sides = self._sides
        if self.triangle:
            # A point beside a quaternary's slice keeps the ratios of the three components that are shown.
            sides = above[:, [self.frame.balances[self.plane.x], *self._columns]].sum(axis=1, keepdims=True)
        shares[:, : len(self._columns)] = above[:, self._columns] / np.where(sides > 0, sides, 1)
        return shares

    def place(self, points: Array) -> Array:
        """Where (n, d) physical points fall on paper, (n, 2)."""
        return self.paper(self.shares(points))

    def shows(self, points: Array) -> NDArray[np.bool_]:
        """Say which of (n, d) physical points lie on this slice or close by."""
        shown = np.isfinite(points).all(axis=1)
        offsets = np.abs(self.frame.straighten(points) - self._anchor) / self.frame.spans
        for column, value in self.held.items():
            stops = self.frame.stops(column)
            nearest = stops[np.abs(points[:, [column]] - stops).argmin(axis=1)]
            shown &= (nearest == value) | (offsets[:, column] < 0.99 * NEAR)
        return np.asarray(shown)

    @cached_property
    def samples(self) -> Array:
        """The (m, 2) places of a short list of scattered samples. Between them the map is only interpolated."""
        points = self.frame.points
        listed = len(points) <= MOST_SAMPLES and self.plane.y is not None
        if listed and not resampling.is_grid(points[:, self._columns]):
            return self.place(points[self.shows(points)])
        return np.empty((0, 2))

    @cached_property
    def _weights(self) -> list[csr_array]:
        """The matrices that, one after the other, carry values from the map's points to the pixels."""
        frame, held = self.frame, list(self.held)
        unit, pixels = self._unit(frame.points), self._pixels(self.raster)
        if self.plane.y is None:
            return [resampling.along_line(unit[:, self.plane.x], pixels[:, self.plane.x])]
        on_slice = np.flatnonzero((np.abs(unit[:, held] - pixels[0, held]) < 1e-9).all(axis=1))
        flat = unit[on_slice][:, self._columns]
        if len(flat) >= 3 and np.linalg.matrix_rank(flat - flat[0], tol=1e-6) == 2 and self._slices_are_full(unit):
            if len(flat) > MOST_TRIANGULATED:
                # One point for each pixel is as much as the picture can show.
                cells = np.rint(flat * (PIXELS - 1))
                kept = np.unique(cells, axis=0, return_index=True)[1]
                on_slice, flat = on_slice[kept], cells[kept] / (PIXELS - 1)
            chosen = eye_array(len(unit), format="csr")[on_slice]
            return [chosen, resampling.across_plane(flat, pixels[:, self._columns])]
        coarse = self._pixels(_raster((CLOUD_PIXELS, CLOUD_PIXELS)))
        weights = resampling.through_cloud(unit[:, frame.free], coarse[:, frame.free])
        return [weights, resampling.enlarging(weights.sum(axis=1).reshape(CLOUD_PIXELS, -1) > 0.5, self.shape[1])]

    def _unit(self, points: Array) -> Array:
        return (self.frame.straighten(points) - self.frame.low) / self.frame.spans

    def _pixels(self, raster: Array) -> Array:
        return self._unit(self.physical(raster.reshape(-1, 2)))

    def _slices_are_full(self, unit: Array) -> bool:
        """Say whether the points come in layers, as a grid's do, and are no cloud with a few on each slice."""
        if not self.held:
            return True
        fullest = np.unique(unit[:, list(self.held)], axis=0, return_counts=True)[1].max()
        return bool(fullest >= 0.7 * len(np.unique(unit[:, self._columns], axis=0)))


def _raster(shape: tuple[int, int]) -> Array:
    return np.stack(np.meshgrid(np.linspace(0, 1, shape[1]), np.linspace(0, 1, shape[0])), axis=-1)
