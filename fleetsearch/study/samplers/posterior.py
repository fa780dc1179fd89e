"""A Gaussian process on the prior's error, kept up to date over a fixed pool of candidates."""

from dataclasses import dataclass

import numpy as np

from fleetsearch.study.samplers.effects import Floats
from fleetsearch.study.samplers.prior import Points, covariance, variance

SCATTER_SD = 0.02  # what no model explains: timing noise, and each shape's own quirk
MAX_QUIRK_SD = 0.018
OUTLIER_SDS = 2.5
SHORTFALL_DOUBT = 0.2


@dataclass(frozen=True)
class Spread:
    """How far this device is from the prior, and how noisy."""

    scale: float = 1.0  # multiplies the prior's covariance
    scatter: float = SCATTER_SD**2

    @property
    def quirk(self) -> float:
        """The part of the scatter that a second measurement would show again."""
        return min(0.8 * self.scatter, MAX_QUIRK_SD**2)


def distrust(outcomes: Floats) -> Floats:
    """Extra variance for results below the first, the best. The model serves the peak."""
    shortfall = np.nan_to_num(outcomes[:1] - outcomes, nan=0)
    return (SHORTFALL_DOUBT * np.maximum(shortfall, 0)) ** 2


def gram_matrix(seen: Points, outcomes: Floats) -> Floats:
    return covariance(seen, seen) + np.diag(distrust(outcomes))


def fit_spread(gram: Floats, errors: Floats) -> Spread:
    """The most probable spread on a grid, which one eigendecomposition serves throughout."""
    strengths, directions = np.linalg.eigh(gram)
    log_scale, log_scatter = np.meshgrid(np.arange(-1, 5, 0.5), np.arange(-2, 6, 0.5))
    scale, scatter = np.exp(log_scale.ravel()), SCATTER_SD**2 * np.exp(log_scatter.ravel())
    total = np.outer(scale, np.maximum(strengths, 0)) + scatter[:, None]
    misfit = (np.log(total) + (errors @ directions) ** 2 / total).sum(axis=1)
    best = np.argmin(misfit + 2 * log_scale.ravel() ** 2 + 2 * log_scatter.ravel() ** 2)
    return Spread(float(scale[best]), float(scatter[best]))


def whitener(gram: Floats, spread: Spread) -> Floats:
    """The lower triangular matrix that makes the errors at these points independent."""
    return np.linalg.inv(
        np.linalg.cholesky(spread.scale * gram + spread.scatter * np.eye(len(gram)))
    )


def temper(white: Floats, errors: Floats) -> Floats:
    """Fill in the unknown (not finite) errors, and lift those far below what the rest predict.

    An unknown error becomes its expected value, so that it moves no mean. A very slow shape is
    mostly one poor choice of kernel, and must not condemn its region.
    """
    unknown = ~np.isfinite(errors)
    errors = np.where(unknown, 0, errors)
    precision = white.T @ white
    if unknown.any():
        pull = precision[unknown][:, ~unknown]
        fill = -np.linalg.solve(precision[np.ix_(unknown, unknown)], pull)
        errors[unknown] = fill @ errors[~unknown]
    sharpness = np.sqrt(precision.diagonal())
    for _ in range(4):
        surprise = precision @ errors / sharpness
        worst = np.argmin(surprise) if len(errors) else None
        if worst is None or surprise[worst] > -OUTLIER_SDS:
            break
        errors[worst] -= (surprise[worst] + OUTLIER_SDS) / sharpness[worst]
    return errors


class Posterior:
    """A point narrows the variance as soon as it is proposed, and moves the mean once measured."""

    def __init__(
        self, seen: Points, outcomes: Floats, pool: Points, spread: Spread, room: int
    ) -> None:
        self._seen, self._pool, self._spread = seen, pool, spread
        count = len(seen)
        self._white = np.zeros((count + room, count + room))
        self._white[:count, :count] = white = whitener(gram_matrix(seen, outcomes), spread)
        self._basis = np.empty((count + room, len(pool)))
        self._basis[:count] = basis = spread.scale * white @ covariance(seen, pool)
        self._variance = spread.scale * variance(pool) - np.einsum("ij,ij->j", basis, basis)

    def add(self, point: Points) -> None:
        count, (scale, scatter) = len(self._seen), (self._spread.scale, self._spread.scatter)
        white = self._white[:count, :count]
        link = white @ (scale * covariance(point, self._seen)[0])
        sd = np.sqrt(scale * variance(point)[0] + scatter - link @ link)
        self._white[count, :count], self._white[count, count] = -link @ white / sd, 1 / sd
        row = (scale * covariance(point, self._pool)[0] - link @ self._basis[:count]) / sd
        self._basis[count] = row
        self._variance -= row * row
        self._seen += point

    def predict(self, outcomes: Floats) -> tuple[Floats, Floats, Floats]:
        """The pool's means and standard deviations, and the seen points' means."""
        count, spread = len(self._seen), self._spread
        white = self._white[:count, :count]
        errors = temper(white, outcomes - self._seen.mean)
        surprises = white @ errors
        noise = (spread.scatter - spread.quirk) * (surprises @ white)
        return (
            self._pool.mean + surprises @ self._basis[:count],
            np.sqrt(np.maximum(self._variance, 0) + spread.quirk),
            self._seen.mean + errors - noise,
        )
