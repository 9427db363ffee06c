"""Readings merged by place, and the chance of a wrong label where the user gave none."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from phasescout.agents.mapping.model import Evidence

# The prior of that chance: most instruments are nearly always right, and some are far from it.
EPSILON_PRIOR = {0.001: 0.8, 0.01: 0.06, 0.03: 0.05, 0.06: 0.04, 0.1: 0.03, 0.15: 0.015, 0.25: 0.005}
LEAST_LIKELIHOOD = 1e-7
CLAIM = 0.2  # a reading speaks for each phase whose likelihood is this far up from its least to its greatest


@dataclass(frozen=True)
class Readings:
    """The n distinct places that were read, in the order of their first readings."""

    x: Tensor  # (n, e)
    told: Tensor  # (n, K) log-likelihood of the readings that came with their noise
    votes: Tensor  # (n, K) count of the others
    claims: Tensor  # (n, K) whether a reading there speaks for the phase
    clarity: Tensor  # (n,) mean lead of a reading's likeliest phase over its next

    @classmethod
    def merge(cls, evidence: Evidence, device: torch.device) -> "Readings":
        """Combine the readings that share a place."""
        x, likelihood, unknown = (t.to(device) for t in (evidence.x, evidence.likelihood, evidence.noise_unknown))
        seen: dict[tuple[float, ...], int] = {}
        places = [seen.setdefault(tuple(point), len(seen)) for point in x.round(decimals=9).tolist()]
        place = torch.tensor(places, dtype=torch.long, device=device)

        def total(values: Tensor) -> Tensor:
            return x.new_zeros(len(seen), *values.shape[1:]).index_add_(0, place, values.double())

        best, second = pad(likelihood, (0, 2)).topk(2, 1).values.T
        least = likelihood.amin(1, keepdim=True) if likelihood.shape[1] > 1 else 0.0
        return cls(
            x=x.new_tensor(list(seen)).view(len(seen), x.shape[1]),
            told=total(likelihood.clamp_min(LEAST_LIKELIHOOD).log() * ~unknown[:, None]),
            votes=total(likelihood * unknown[:, None]),
            claims=total(likelihood - least > CLAIM * (best[:, None] - least)) > 0,
            clarity=total(best - second) / total(torch.ones_like(best)),
        )

    def extends(self, earlier: "Readings") -> bool:
        """Say whether every place and every claim of `earlier` still stands."""
        n, k = earlier.claims.shape
        if self.claims.shape[1] < k or not torch.equal(self.x[:n], earlier.x):
            return False
        return bool(self.claims[:n, :k][earlier.claims].all())

    def new_claims(self, earlier: "Readings") -> Tensor:
        """Return the (n, K) claims that `earlier`, which these extend, did not make."""
        return self.claims & ~self.grown(earlier.claims, False)

    def grown(self, table: Tensor, value: float) -> Tensor:
        """Return a table of fewer places and phases, filled out to (n, K) with `value`."""
        (n, k), (old_n, old_k) = self.claims.shape, table.shape
        return pad(table, (0, k - old_k, 0, n - old_n), value=value)

    def log_likelihood(self, epsilon: Tensor) -> Tensor:
        """Return the (..., n, K) log-likelihood of each phase, for (...) chances of a wrong label."""
        epsilon = epsilon[..., None, None]
        wrong = self.votes.sum(1, keepdim=True) - self.votes
        others = max(1, self.votes.shape[1] - 1)
        return self.told + self.votes * torch.log1p(-epsilon) + wrong * torch.log(epsilon / others)

    def learn_epsilon(self, held_out: Tensor) -> Tensor:
        """Return the posterior mean chance of a wrong label, given each place's (n, K) chances without its readings."""
        epsilons, weights = self.x.new_tensor(list(EPSILON_PRIOR.items())).T
        if self.votes.any():
            evidence = (self.log_likelihood(epsilons) + held_out.log()).logsumexp(2).sum(1)
            weights = (evidence + weights.log()).softmax(0)
        return weights @ epsilons
