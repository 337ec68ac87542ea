"""ci/compare-api.py lets Kotlin's and Swift's interfaces grow, and fails when one breaks a caller."""

import runpy

import pytest

from support import ROOT

SCRIPT = ROOT / "ci/compare-api.py"
pytestmark = pytest.mark.skipif(not SCRIPT.exists(), reason="a bundle has no ci folder")

KOTLIN = "Door: kotlin fun open(key: Map<String, Long>, wide: Boolean = ..): Int"
LAMBDA = "Door: kotlin fun use(work: (Int, Int) -> Unit): Unit"
JAVA = "Door: java int open(long)"
SWIFT = "Door: func open(_ key: [String : Int], work: (Int, Int) -> Void) throws -> Int"


def broken(old, new):
    return runpy.run_path(str(SCRIPT))["broken"]({old}, {new})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (KOTLIN, KOTLIN.replace("):", ", speed: Int = ..):")),
        (KOTLIN, KOTLIN.replace("Long>", "Long> = ..")),
        (SWIFT, SWIFT.replace("work", 'name: String = "a, (b", work')),
        ("Door: init()", "Door: init(width: Int = 1)"),
    ],
)
def test_an_optional_argument_may_be_added(old, new):
    assert broken(old, new) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (KOTLIN, KOTLIN.replace("):", ", speed: Int):")),
        (KOTLIN, KOTLIN.replace("wide", "speed: Int = .., wide")),
        (KOTLIN, KOTLIN.replace(" = ..", "")),
        (KOTLIN, KOTLIN.replace("key", "keys")),
        (KOTLIN, KOTLIN.replace("): Int", "): Long")),
        (LAMBDA, LAMBDA.replace("Unit):", "Unit, speed: Int = ..):")),
        (JAVA, JAVA.replace("long", "long,int")),
        (SWIFT, SWIFT.replace("work", "name: String, work")),
        (SWIFT, SWIFT.replace("throws", "async throws")),
        (SWIFT, SWIFT.replace("_ key: [String : Int], ", "")),
    ],
)
def test_a_change_that_breaks_a_caller_is_found(old, new):
    assert broken(old, new) == [old]


def test_a_rust_function_cannot_gain_a_parameter():
    old = "Thing: pub fn init(size: usize) -> Self"
    new = "Thing: pub fn init(size: usize, axes: impl Iterator<Item = Axis>) -> Self"
    assert broken(old, new) == [old]
