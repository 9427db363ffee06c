"""The paper's method as a `Model`."""

import torch
from torch import Tensor

from phasescout.agents.mapping.model import Evidence, Reason
from phasescout.agents.mapping.paper.expected_change import expected_change
from phasescout.agents.mapping.paper.logits import CLIP, expected_softmax, fantasy_logits, to_logits
from phasescout.agents.mapping.paper.regression import Kernels, Posterior, distances
from phasescout.agents.mapping.threads import one_thread

SAME_PLACE = 1e-3  # a readback never quite equals its target


class _Map:
    """A posterior, and what it says on the points of the map."""

    def __init__(self, posterior: Posterior, points: Tensor) -> None:
        self.posterior = posterior
        self.grid = posterior.at(points)
        self.chances = expected_softmax(self.grid.mean, self.grid.variance)

    def chances_at(self, x: Tensor) -> Tensor:
        marginals = self.posterior.at(x)
        return expected_softmax(marginals.mean, marginals.variance)


class PaperModel:
    """Regression on the logits of the readings. It has nothing to say before a reading and two phases are known."""

    def __init__(self, points: Tensor, device: str = "cpu") -> None:
        self._points = points.to(device)
        self._phases = 0
        self._map: _Map | None = None

    @one_thread()
    def fit(self, evidence: Evidence) -> None:
        readings, self._phases = evidence.likelihood.shape
        self._map = None
        if readings and self._phases > 1:
            x, logits = evidence.x.to(self._points), to_logits(evidence.likelihood.to(self._points))
            self._map = _Map(Posterior(Kernels.fit(x, logits), x, logits), self._points)

    @one_thread()
    def probabilities(self, x: Tensor | None = None) -> Tensor:
        if self._map is None:
            return torch.ones(len(self._points if x is None else x), self._phases, dtype=torch.float64) / self._phases
        return (self._map.chances if x is None else self._map.chances_at(x.to(self._points))).cpu()

    def expected_error(self) -> float:
        return 1.0 if self._map is None else float(1 - self._map.chances.amax(1).mean())

    def error_bound(self) -> float:
        return self.expected_error()

    @one_thread()
    def gains(self, candidates: Tensor | None, pending: Tensor, epsilon: Tensor | None) -> Tensor:
        x = self._points if candidates is None else candidates.to(self._points)
        if self._map is None:
            return torch.zeros(len(x), dtype=torch.float64)
        epsilon = torch.full_like(x[:, 0], CLIP) if epsilon is None else epsilon.to(x)
        known = self._anticipate(self._map, pending.to(x), epsilon.mean()) if len(pending) else self._map
        at = known.grid if candidates is None else known.posterior.at(x)
        chances = known.chances if candidates is None else expected_softmax(at.mean, at.variance)
        gains = expected_change(known.posterior.kernels, known.grid, known.chances, at, chances, epsilon)
        # Appendix 7.2: only a noisy reading is worth repeating.
        settled = (distances(x, known.posterior.x).amin(1) < SAME_PLACE) & (epsilon <= CLIP + 1e-9)
        return gains.masked_fill(settled, 0.0).cpu()

    def reason(self, x: Tensor) -> Reason:
        if self._map is None:
            return "unexplored"
        nearest = distances(x[None].to(self._points), self._map.posterior.x).min()
        return (
            "repeat"
            if nearest < SAME_PLACE
            else "boundary"
            if self.probabilities(x[None]).max() < 0.7
            else "unexplored"
        )

    def _anticipate(self, known: _Map, pending: Tensor, epsilon: Tensor) -> _Map:
        """The paper has no batches. Here each pending point is believed to give its likeliest phase."""
        logits = fantasy_logits(epsilon[None], self._phases)[0, known.chances_at(pending).argmax(1)]
        before = known.posterior
        return _Map(
            Posterior(before.kernels, torch.cat([before.x, pending]), torch.cat([before.logits, logits])), self._points
        )
