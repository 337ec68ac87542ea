"""How the native module calls a body that is being captured."""

from collections.abc import Callable

from cushare._native import Lane


def call_body(body: Callable[[Lane], object], lane: Lane) -> object:
    return body(lane)
