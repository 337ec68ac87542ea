"""Compares an Encoder with the answers that ci/make-test-models took from a model's own library."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import cushare

MODELS = Path(os.environ.get("CUSHARE_TEST_MODELS", "/nonexistent"))
needs_models = pytest.mark.skipif(
    "CUSHARE_TEST_MODELS" not in os.environ,
    reason="CUSHARE_TEST_MODELS does not name a folder from ci/make-test-models",
)


def read_json(path):
    return json.loads(path.read_bytes())


def inputs_of(expected):
    return expected["texts"] if "texts" in expected else [tuple(pair) for pair in expected["pairs"]]


def outputs_of(encoder, inputs):
    """Each input's vector or logits."""
    if encoder.task == "embed":
        return encoder.embed(inputs)
    if encoder.task == "rerank":
        return encoder.score(inputs, raw=True)
    if encoder.task == "classify":
        return encoder.classify(inputs, raw=True)
    return encoder.classify_tokens(inputs)


def assert_close(got, expected, tolerance=1e-4):
    """Each answer's error is measured against its length, or against 1 if it is shorter."""
    errors = []
    for answer, wanted in zip(got, expected, strict=True):
        assert (answer.dtype, answer.shape) == (np.float32, np.shape(wanted))
        errors.append(np.linalg.norm(answer - wanted) / max(np.linalg.norm(wanted), 1))
    assert np.max(errors) <= tolerance, f"input {np.argmax(errors)} is off by {np.max(errors):.2g}"


def assert_aligned(got, expected, least_cosine):
    cosines = np.sum(got * expected, axis=1) / np.linalg.norm(got, axis=1) / np.linalg.norm(expected, axis=1)
    assert cosines.min() >= least_cosine, f"input {cosines.argmin()} has a cosine of {cosines.min():.6f}"


def assert_right_in_float32(model, expected):
    inputs = inputs_of(expected)
    with cushare.Encoder(model, precision="float32", truncate=True) as encoder:
        assert (encoder.task, encoder.max_tokens) == (expected["task"], expected["max_tokens"])
        if "labels" in expected:
            assert list(encoder.labels) == expected["labels"]
        assert_close(outputs_of(encoder, inputs), expected["outputs"])
        if "scores" in expected:
            call = encoder.score if encoder.task == "rerank" else encoder.classify
            assert_close(call(inputs[:3]), expected["scores"][:3])


def assert_right_by_default(model, expected, least_cosine=0.9999):
    with cushare.Encoder(model, truncate=True) as encoder:
        got = outputs_of(encoder, inputs_of(expected))
    # This is how far apart two vectors of length 1 are at that cosine. It also bounds logits, and a vector's length.
    assert_close(got, expected["outputs"], np.sqrt(2 * (1 - least_cosine)))
    if expected["task"] == "embed":
        assert_aligned(got, np.array(expected["outputs"]), least_cosine)
