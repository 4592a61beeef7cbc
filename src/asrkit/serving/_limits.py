"""What a server takes, and how it says no."""

import dataclasses
import math

from asrkit.errors import ConfigError

STALLED_SECONDS = 60  # An upload or a live stream holds a place in the queue.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """A request that is past one of these is refused at once.

    Args:
        megabytes: The size of a request, or of one event of a live stream.
        seconds: The length of its audio, or of one turn of a live stream.
        queue: The live streams, and the requests that are being received, waiting or being transcribed.
    """

    megabytes: float = 25.0
    seconds: float = 1800.0
    queue: int = 32

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not 0 < value < math.inf:
                raise ConfigError(f"The limit of {name} is {value}. Give a number above 0.")

    def check_size(self, size: int, field: str) -> None:
        if size > self.megabytes * 1e6:
            message = f"The request is larger than the limit of {self.megabytes:g} MB."
            raise Refusal(413, f"{message} Compress the audio, or send it in parts.", field)

    def check_seconds(self, seconds: float, field: str) -> None:
        if seconds > self.seconds:
            message = f"The audio is longer than the limit of {self.seconds:g} s."
            raise Refusal(413, f"{message} Send it in parts.", field)


class Refusal(Exception):
    """An answer other than 200. `field` is the part of the form or the event that is at fault."""

    def __init__(self, status: int, message: str, field: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.field, self.code = status, field, code

    def as_dict(self) -> dict[str, str | None]:
        """OpenAI's error object."""
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"message": str(self), "type": kind, "param": self.field, "code": self.code}
