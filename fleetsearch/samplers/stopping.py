"""When more trials are unlikely to gain 0.5%."""

import numpy as np

from fleetsearch.samplers.effects import Floats

GAIN = 0.005
PATIENCE = 100
FAILURES_PER_TRIAL = 3


def stalled(outcomes: Floats) -> bool:
    """Whether the last PATIENCE results together raised the best log rate by less than GAIN.

    `outcomes` holds NaN for trials in flight and -inf for failures, which count for less.
    Trials proposed while the best was in flight knew nothing of it, so they add to the wait.
    """
    finished = outcomes[~np.isnan(outcomes)]
    if not len(finished):
        return False
    since = finished[np.argmax(finished >= finished.max() - GAIN) + 1 :]
    failures = np.isinf(since).sum()
    waited = len(since) - failures + failures / FAILURES_PER_TRIAL
    return bool(waited >= PATIENCE + len(outcomes) - len(finished))
