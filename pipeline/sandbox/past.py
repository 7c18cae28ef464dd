"""What a child was asked before, so that a fault which needs those calls can be brought about again."""

from dataclasses import dataclass

_MOST_CALLS = 200
_MOST_BYTES = 16 << 20


@dataclass(frozen=True)
class Past:
    requests: tuple[bytes, ...] = ()  # the latest, as many as there is room for
    size: int = 0
    is_fresh: bool = True

    def after(self, request: bytes) -> "Past":
        requests, size = (*self.requests, request), self.size + len(request)
        while size > _MOST_BYTES or len(requests) > _MOST_CALLS:
            requests, size = requests[1:], size - len(requests[0])
        return Past(requests, size, is_fresh=False)
