"""A Gaussian process on the prior's error, kept up to date over a fixed pool of candidates."""

import numpy as np

from fleetsearch.samplers.effects import Floats
from fleetsearch.samplers.prior import Points, covariance, variance

SCATTER_SD = 0.03  # what no model explains: timing noise, and each shape's own quirk
MAX_QUIRK_SD = 0.018  # the part of it that a second measurement would show again
QUIRK_SHARE = 0.8  # of the scatter's variance, up to that limit
OUTLIER_SDS, MOST_OUTLIERS = 1.5, 4
SHORTFALL_DOUBT = 0.25  # a slow result's standard deviation grows by this share of its shortfall
# The logs of the factors that are tried on the prior's covariance and on the scatter's variance.
LOG_SCALES, LOG_SCATTERS = slice(-1, 5, 0.5), slice(-2, 6, 0.5)


class Fit:
    """The errors of the prior on the results, which come best first, and their scale and noise."""

    def __init__(self, seen: Points, outcomes: Floats) -> None:
        self.seen, self.errors = seen, outcomes - seen.mean
        # The model serves the peak, so unusually slow results are trusted less.
        usual = min(outcomes[0], np.median(outcomes)) if len(outcomes) else 0
        self.distrust = (SHORTFALL_DOUBT * np.maximum(usual - outcomes, 0)) ** 2
        gram = covariance(seen, seen) + np.diag(self.distrust)
        strengths, directions = np.linalg.eigh(gram)

        # One eigendecomposition prices a whole grid of factors on the prior's covariance.
        log_scale, log_scatter = np.mgrid[LOG_SCALES, LOG_SCATTERS].reshape(2, -1)
        scale, scatter = np.exp(log_scale), SCATTER_SD**2 * np.exp(log_scatter)
        totals = np.outer(scale, np.maximum(strengths, 0)) + scatter[:, None]
        misfit = (np.log(totals) + (self.errors @ directions) ** 2 / totals).sum(axis=1)
        best = np.argmin(misfit + 2 * log_scale**2 + 2 * log_scatter**2)
        self.scale, self.scatter = float(scale[best]), float(scatter[best])
        self.quirk = min(QUIRK_SHARE * self.scatter, MAX_QUIRK_SD**2)
        self.whitening = (directions / np.sqrt(totals[best])).T  # makes the errors independent


def tempered_errors(whitening: Floats, errors: Floats) -> Floats:
    """Fill in the unknown (not finite) errors, and lift those far below what the rest predict.

    An unknown error becomes its expected value, so that it moves no mean. A very slow shape is
    mostly one poor choice of kernel, and must not condemn its region.
    """
    unknown = ~np.isfinite(errors)
    errors = np.where(unknown, 0, errors)
    precision = whitening.T @ whitening
    if unknown.any():
        pull = precision[unknown][:, ~unknown]
        fill = -np.linalg.solve(precision[np.ix_(unknown, unknown)], pull)
        errors[unknown] = fill @ errors[~unknown]
    sharpness = np.sqrt(precision.diagonal())
    for _ in range(min(MOST_OUTLIERS, len(errors))):
        surprise = precision @ errors / sharpness
        worst = np.argmin(surprise)
        if surprise[worst] < -OUTLIER_SDS:
            errors[worst] -= (surprise[worst] + OUTLIER_SDS) / sharpness[worst]
    return errors


class Posterior:
    """The model's prediction for a pool of candidates.

    A point narrows the variance as soon as it is proposed, and moves the mean once it is measured.
    """

    def __init__(self, fit: Fit, pool: Points, room: int) -> None:
        self._fit, self._seen, self._pool = fit, fit.seen, pool
        count = len(fit.seen)
        self._whitening = np.pad(fit.whitening, (0, room))
        self._basis = np.empty((count + room, len(pool)))
        self._basis[:count] = basis = fit.scale * fit.whitening @ covariance(fit.seen, pool)
        self._variance = fit.scale * variance(pool) - np.einsum("ij,ij->j", basis, basis)

    def add(self, point: Points) -> None:
        count, scale, scatter = len(self._seen), self._fit.scale, self._fit.scatter
        whitening = self._whitening[:count, :count]
        link = whitening @ (scale * covariance(point, self._seen)[0])
        sd = np.sqrt(scale * variance(point)[0] + scatter - link @ link)
        self._whitening[count, :count], self._whitening[count, count] = (
            -link @ whitening / sd,
            1 / sd,
        )
        row = (scale * covariance(point, self._pool)[0] - link @ self._basis[:count]) / sd
        self._basis[count] = row
        self._variance -= row * row
        self._seen += point

    def predict(self, outcomes: Floats) -> tuple[Floats, Floats, Floats]:
        """The pool's means and standard deviations, and the seen points' means."""
        count, fit = len(self._seen), self._fit
        whitening = self._whitening[:count, :count]
        errors = tempered_errors(whitening, outcomes - self._seen.mean)
        surprises = whitening @ errors
        noise = (fit.scatter - fit.quirk) * (surprises @ whitening)
        return (
            self._pool.mean + surprises @ self._basis[:count],
            np.sqrt(np.maximum(self._variance, 0) + fit.quirk),
            self._seen.mean + errors - noise,
        )
