"""ci/python-api.py lets an interface grow, and fails when it breaks a caller."""

import runpy

import pytest

from support import ROOT

SCRIPT = ROOT / "ci/python-api.py"
pytestmark = pytest.mark.skipif(not SCRIPT.exists(), reason="a bundle has no ci folder")

OLD = "m.f(a: int, b: Sequence[_Host]=(), *, c: int=3) -> str"
HOST = "m._Host: TypeAlias = bytes | str"


def broken(kept, current):
    return runpy.run_path(str(SCRIPT))["broken"](set(kept), set(current))


@pytest.mark.parametrize(
    "new",
    [
        "m.f(a: int, b: Sequence[_Host]=(), d: int=0, *, c: int=3, e: bool=False) -> str",
        "m.f(a: int | str, b: Sequence[_Host | int] | None=(), *, c: object=3) -> str",
        "m.f(a: int=0, b: Sequence[_Host]=(), c: int=3, **more: int) -> str",
        "m.f(a: int, b: Sequence[_Host]=(), *, c: int | None=None) -> str @overload",
    ],
)
def test_a_signature_may_take_more(new):
    assert broken([OLD, HOST], [new, HOST, "m.g() -> None"]) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("m.f", "m.g"),
        ("a: int", "renamed: int"),
        ("a: int", "a: bool"),
        ("a: int", "a: int, /"),
        ("a: int", "a: int, d: int=0"),
        ("b: Sequence[_Host]=(), *", "*, b: Sequence[_Host]=()"),
        ("Sequence[_Host]", "Sequence[bytes]"),
        ("Sequence[_Host]", "list[_Host]"),
        (", *, c: int=3", ""),
        ("c: int=3", "c: int"),
        ("c: int=3", "c: int=4"),
        ("c: int=3", "c: int=3, d: int"),
        ("-> str", "-> str | None"),
        ("-> str", "-> str async"),
    ],
)
def test_a_signature_that_fails_an_old_call_is_a_break(before, after):
    assert broken([OLD, HOST], [OLD.replace(before, after), HOST]) == [OLD]


def test_an_alias_may_widen_but_not_narrow():
    assert broken([OLD, HOST], [OLD, f"{HOST} | int"]) == []
    assert broken([OLD, HOST], [OLD, "m._Host: TypeAlias = bytes"]) == [HOST]


def test_a_removed_name_or_field_is_a_break():
    assert broken(["m.A", "m.A.size: int"], ["m.A.size: str"]) == ["m.A", "m.A.size: int"]


def test_a_new_name_must_be_recorded_but_a_wider_signature_need_not():
    unrecorded = runpy.run_path(str(SCRIPT))["unrecorded"]
    current = {OLD.replace("c: int=3", "c: int=3, d: int=0"), f"{HOST} | int", "m.g() -> None", "m.A.size: int"}
    assert unrecorded({OLD, HOST}, current) == ["m.A.size: int", "m.g() -> None"]
