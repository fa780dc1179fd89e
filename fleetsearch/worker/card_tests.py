"""The audit's jobs beyond products. Each gives None where the backend has no such test.

What a test finds is returned, never raised. None of them looks at `Session.health`, so the ECC
errors and Xids that they provoke are reported by the next job that does.
"""

from fleetsearch.backends.base import CardTests
from fleetsearch.records.card_tests import LinkTest, MemoryTest, SmTest
from fleetsearch.records.history import History
from fleetsearch.worker.session import Session


def history(session: Session) -> History | None:
    return _tests(session).history()


def memory(session: Session, seconds: float = 2.0) -> MemoryTest | None:
    """Write and read all free memory with patterns for about `seconds`, and at least one."""
    return _tests(session).memory(seconds)


def sms(session: Session, seconds: float = 1.0, *, every_type: bool = True) -> SmTest | None:
    """Have every SM do the same products, and compare their bits. Compiling is extra time."""
    return _tests(session).sms(seconds, every_type=every_type)


def host_link(session: Session, seconds: float = 0.4) -> LinkTest | None:
    return _tests(session).host_link(seconds)


def _tests(session: Session) -> CardTests:
    return session.open()[0].card_tests()
