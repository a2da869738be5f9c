"""The public exceptions."""

from typing import Any


class InputError(ValueError):
    """The user's input is invalid. The message names the location, the value and the remedy."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls `__init__` with `args`, which fails for a subclass that has other parameters.
        return _restore_error, (type(self), self.args), vars(self)


class UnsupportedError(InputError):
    """The input is valid, but uses a construct that the chosen engine or method cannot handle."""


class SimulationError(InputError):
    """The model cannot be simulated at the given values."""


def _restore_error(cls: type[InputError], arguments: tuple[Any, ...]) -> InputError:
    return cls.__new__(cls, *arguments)
