"""What a server takes, and how it says no."""

import dataclasses
import math

from asrkit.errors import ConfigError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """A request that is past one of these is refused at once.

    Args:
        megabytes: The size of a request.
        seconds: The length of its audio.
        queue: The requests that are being received, are waiting or are being transcribed.
    """

    megabytes: float = 25.0
    seconds: float = 1800.0
    queue: int = 32

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not 0 < value < math.inf:
                raise ConfigError(f"The limit of {name} is {value}. Give a number above 0.")


class Refusal(Exception):
    """An answer other than 200. `field` is the part of the form that is at fault."""

    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self.field = status, field
