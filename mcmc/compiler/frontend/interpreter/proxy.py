"""The base class of the proxies that opaque functions receive. Rewritten code needs only to unwrap them."""

from typing import Any


class Proxy:
    """Compares, hashes and tests instances as the object that it wraps does."""

    _wrapped: Any

    def __init__(self, wrapped: Any) -> None:
        vars(self)["_wrapped"] = wrapped  # subclasses intercept `setattr`

    def __eq__(self, other: object) -> bool:
        return self._wrapped == unwrap_proxy(other)

    def __hash__(self) -> int:
        return hash(self._wrapped)

    def __bool__(self) -> bool:
        return bool(self._wrapped)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self._wrapped)


def unwrap_proxy(value: Any) -> Any:
    """The object behind a proxy, or behind each proxy in a tuple. Other values are returned unchanged."""
    if type(value) is tuple and any(isinstance(item, Proxy) for item in value):
        return tuple(map(unwrap_proxy, value))
    return value._wrapped if isinstance(value, Proxy) else value
