"""The boundary between two phases: a field that is positive where the first would win against the second."""

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.special import ndtr

from .geometry import Places
from .propagation import density, propagate
from .shapes import Shapes

SURPRISE = 0.004  # a reading stays out of the fit while the others give its contrary less chance than this
DRIFT = 0.03  # a change in the chance that a reading is right, which is worth a new fit
FIRST_MEMBERS = 32  # readings join this many at a time, or as many as there are already
MAX_MEMBERS = 512
MAX_FITS = 8
UNLIKELY = 0.02  # shapes with less than this share of the best one's weight are left out of predictions
REFUTED = 1e-9  # and with less than this, unless they are the roughest, out of all later fits
SHARP = 1.3  # a Gaussian spills over the hard edges that signs set; predictions are narrowed to make up for it
CHUNK = 2**18  # entries of a covariance that stay in the processor's cache


class Boundary:
    """One pair's field, averaged over shapes, and fitted to only those readings that constrain it: its members."""

    def __init__(self, first: int, second: int, shapes: Shapes, nowhere: Places) -> None:
        self._phases, self._shapes = (first, second), shapes
        none = shapes.grain.new_zeros(len(shapes), 0)
        self._members, self._places = none[0].long(), nowhere
        self._log_odds = self._held_out = none[0]
        self._precision = self._shift = none
        self._keep_likely(shapes.log_weight.softmax(0), none, none[:, None])

    def fit(self, read: Places, rows: Tensor, log_odds: Tensor) -> tuple[Tensor, bool]:
        """Take in those `rows` of the n places `read`, whose (n,) `log_odds` favour the first phase.

        Returns:
            The (n,) chance that the first phase wins at each of the rows, given the other readings alone (NaN at the
            rest), and whether the field changed.
        """
        held_out = torch.full_like(log_odds, torch.nan)
        for fits in range(MAX_FITS + 1):
            others = rows[~torch.isin(rows, self._members)]
            held_out[self._members], held_out[others] = self._held_out, self.chance(read[others])
            surprise = torch.where(log_odds[others] > 0, 1 - held_out[others], held_out[others])
            room = min(max(FIRST_MEMBERS, len(self._members)), MAX_MEMBERS // 4)
            joining = others[surprise.topk(min(int((surprise > SURPRISE).sum()), room)).indices]
            prior = torch.logit(self._held_out, 1e-6)
            drift = torch.sigmoid(prior + log_odds[self._members]) - torch.sigmoid(prior + self._log_odds)
            crowded = fits and len(self._members) == MAX_MEMBERS
            if fits == MAX_FITS or crowded or not (len(joining) or (drift.abs() > DRIFT).any()):
                break
            self._refit(read, log_odds, joining)
        return held_out, fits > 0

    def chance(self, places: Places) -> Tensor:
        """Return the (m,) chance that the first phase wins."""
        size = max(256, CHUNK // (len(self._likely) * max(1, len(self._members))))
        chance = places.x.new_empty(len(places))
        for start in range(0, len(places), size):
            z, _, _ = self._marginals(places[start : start + size])
            chance[start : start + size] = self._weights @ ndtr(SHARP * z)
        return chance

    def influence(self, targets: Places, sources: Places) -> Tensor:
        """Return (t, m) how far the chance at each target differs between the two outcomes at each source."""
        t = len(targets)
        z, spread, explained = self._marginals(targets + sources)
        covariance = self._likely.covariance(targets.x, sources.x)
        covariance.baddbmm_(explained[:, :, :t].mT, explained[:, :, t:], alpha=-1)
        z, spread, weights = z.float(), spread.float(), self._weights.float()
        correlation = (covariance.float() / (spread[:, :t, None] * spread[:, None, t:])).clamp_(-1, 1)

        # Within a shape: one step of moment matching for the source's rarer outcome, which settles the other's too.
        z_target, z_source = z[:, :t, None], z[:, None, t:]
        rare, side = ndtr(-z_source.abs()), torch.where(z_source > 0, -1.0, 1.0)
        pull = density(z_source) / rare
        narrowing = (pull * (pull - z_source.abs())).clamp(0, 0.99)
        moved = torch.addcmul(z_target, correlation, side * pull) * (1 - correlation.square() * narrowing).rsqrt_()
        within = ((ndtr(moved) - ndtr(z_target)) * (weights[:, None, None] * side * rare)).sum(0)

        # Between shapes: the outcome also tells which shape is right.
        chances = ndtr(z)
        chance = weights @ chances
        centred = chances - chance
        between = (weights[:, None] * centred[:, :t]).T @ centred[:, t:]
        return ((within + between) / (chance[t:] * (1 - chance[t:])).clamp_min(1e-4)).clamp(-1, 1).double()

    def _marginals(self, places: Places) -> tuple[Tensor, Tensor, Tensor]:
        """Return, for each likely shape, the (H, m) mean over spread, the spread, and the whitened covariance."""
        cross = self._likely.covariance(self._places.x, places.x)
        explained = self._whitener @ cross
        mean = (self._coefficients[:, None] @ cross)[:, 0] + self._prior_mean(self._likely, places)
        variance = self._likely.variance(places.x) - explained.square().sum(1)
        spread = torch.maximum(variance, self._likely.grain[:, None]).sqrt()
        return (mean / spread).clamp(-4.5, 4.5), spread, explained

    def _prior_mean(self, shapes: Shapes, places: Places) -> Tensor:
        return shapes.guided[:, None] * places.depth(*self._phases)

    def _refit(self, read: Places, log_odds: Tensor, joining: Tensor) -> None:
        if len(self._members) + len(joining) > MAX_MEMBERS:
            agreement = torch.where(self._log_odds > 0, self._held_out, 1 - self._held_out)
            kept = agreement.topk(MAX_MEMBERS - len(joining), largest=False).indices
            self._members, self._precision, self._shift = (
                self._members[kept],
                self._precision[:, kept],
                self._shift[:, kept],
            )
        self._members = torch.cat([self._members, joining])
        self._places, self._log_odds = read[self._members], log_odds[self._members]
        shapes = self._shapes
        covariance = shapes.covariance(self._places.x, self._places.x)
        covariance.diagonal(dim1=1, dim2=2).add_(shapes.grain[:, None])
        sites = (pad(old, (0, len(joining))) for old in (self._precision, self._shift))
        mean = self._prior_mean(shapes, self._places)
        posterior = propagate(covariance, mean, shapes.log_weight, self._log_odds, *sites)
        self._held_out = posterior.held_out
        self._keep_likely(posterior.weights, posterior.coefficients, posterior.whitener)
        alive = torch.nonzero((posterior.weights > REFUTED) | (shapes.grain == shapes.grain.max()))[:, 0]
        self._shapes, self._precision, self._shift = shapes[alive], posterior.precision[alive], posterior.shift[alive]

    def _keep_likely(self, weights: Tensor, coefficients: Tensor, whitener: Tensor) -> None:
        likely = torch.nonzero(weights >= UNLIKELY * weights.max())[:, 0]
        self._likely, self._weights = self._shapes[likely], weights[likely] / weights[likely].sum()
        self._coefficients, self._whitener = coefficients[likely], whitener[likely]
