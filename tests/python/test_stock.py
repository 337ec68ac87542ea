"""Keeps the generator honest: UniFFI's own Python bindings for the same UDL have the same names and behaviour."""

import functools
import json
import re
import sys

import pytest

import cushare
from support import HERE, ROOT, python

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

STOCK = ROOT / "build/python/stock"
RULES = tomllib.loads((ROOT / "bindings/rules.toml").read_text())


def with_stock(scenario, **environment):
    assert (STOCK / "cushare.py").exists(), "the stock bindings are missing: ci/test-python makes them"
    result = python(HERE / "stock_scenarios.py", scenario, PYTHONPATH=str(STOCK), **environment)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def our_name(name):
    """What the rules say that we call a name of the UDL. There is none for plumbing."""
    own, owners = RULES.get(name, {}), RULES.get(name.partition(".")[0], {})
    if by_hand := own.get("python_by_hand") or owners.get("python_by_hand"):
        return by_hand
    if own.get("plumbing") or owners.get("plumbing"):
        return None
    return own.get("python") or re.sub(r"\.release$", ".close", name)


def test_the_stock_bindings_have_the_same_classes_and_methods():
    # Here a body is any function, and sizes and addresses are ints. The rest are the stock generator's own.
    not_ours = re.compile(r"Body|(Size|Address)$|\w+(Protocol|Impl)\b")
    stock = {name for name in json.loads(with_stock("names", CUSHARE_DRIVER="sim")) if not not_ours.match(name)}
    assert {"Context.primary", "Buffer.use_on", "Stats", "drain"} <= stock
    expected = {our_name(name) for name in stock} - {None}
    for name in expected:
        functools.reduce(getattr, name.split("."), cushare)

    classes = [name for name in expected if isinstance(vars(cushare).get(name), type) and f"{name}.close" in expected]
    ours = {f"{name}.{member}" for name in classes for member in dir(vars(cushare)[name]) if not member.startswith("_")}
    assert ours - expected == {
        "Buffer.download",
        "Buffer.shape",
        "Context.borrow_array",
        "Encoder.classify_async",
        "Encoder.classify_tokens",
        "Encoder.classify_tokens_async",
        "Encoder.rerank",
        "Encoder.rerank_async",
        "Encoder.score",
        "Encoder.score_async",
        "Lease.input",
        "Lease.output",
        "PinnedBuffer.view",
        "Pipeline.run_async",
    }


@pytest.mark.parametrize("scenario", ["sharing", "restoring"])
def test_the_stock_bindings_pass_too(scenario):
    with_stock(scenario)
