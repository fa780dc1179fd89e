"""The ways in which an emulated kernel fails."""


class EmulationError(Exception):
    """The kernel did something that PTX leaves undefined."""


class IllegalAddress(EmulationError):
    """An access out of bounds or out of alignment."""


class Deadlock(EmulationError):
    pass


class Trap(EmulationError):
    pass
