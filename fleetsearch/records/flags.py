"""The warnings that a figure may carry. Programs read the codes, and people the texts."""

from enum import StrEnum


class Flag(StrEnum):
    """The code of a warning on a figure."""

    WRONG_CARD = "wrong_card"  # its card gave a wrong answer at some time
    ABOVE_CEILING = "above_ceiling"
    THROTTLED = "throttled"
    SLOW_CLOCK = "slow_clock"
    NOT_SETTLED = "not_settled"
    CARD_SHARED = "card_shared"
    NOT_CHECKED = "not_checked"

    @property
    def is_error(self) -> bool:
        """Whether the figure must not be believed."""
        return self in (Flag.WRONG_CARD, Flag.ABOVE_CEILING)


Flags = dict[Flag, str]  # each with its text

# Releases 0.1 and 0.2 wrote texts alone. These are how they began, and must never change.
_RELEASED_TEXTS = {
    "ERROR: this card gave a wrong answer": Flag.WRONG_CARD,
    "ERROR: above the ceiling": Flag.ABOVE_CEILING,
    "throttled": Flag.THROTTLED,
    "slow: the clock": Flag.SLOW_CLOCK,
    "the rate had not settled": Flag.NOT_SETTLED,
    "another process was using the card": Flag.CARD_SHARED,
    "answers not checked": Flag.NOT_CHECKED,
}


def released_codes(text: str) -> list[Flag]:
    """The codes of the flags in a text from before there were codes."""
    return [code for start, code in _RELEASED_TEXTS.items() if start in text]
