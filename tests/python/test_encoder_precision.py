"""Half precision is used only where it gives the model's own answers. The simulator runs the portable kernels here."""

import json
import shutil

import numpy as np
import pytest

import cushare
import driver
from encoder_answers import MODELS, assert_aligned, assert_close, needs_models, read_json
from support import python

pytestmark = needs_models

FOLDERS = MODELS / "folders"
ORDINARY, OVERFLOWING = "the baker", "plum jam"


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    if driver.SIMULATED:
        monkeypatch.setenv("CUSHARE_ENCODER_KERNELS", "portable")


def first_answer(name):
    expected = read_json(FOLDERS / name / "expected.json")
    return expected["texts"][:1], np.array(expected["outputs"][:1])


@pytest.fixture
def with_a_huge_word(tmp_path):
    """A model in which only `plum` is past what float16 holds."""
    folder = shutil.copytree(FOLDERS / "mean_pooling", tmp_path / "model")
    word = read_json(folder / "tokenizer.json")["model"]["vocab"]["plum"]
    contents = bytearray((folder / "model.safetensors").read_bytes())
    header_end = 8 + int.from_bytes(contents[:8], "little")
    table = json.loads(contents[8:header_end])["embeddings.word_embeddings.weight"]
    start, end = table["data_offsets"]
    np.frombuffer(memoryview(contents)[header_end + start : header_end + end], np.float32).reshape(table["shape"])[
        word
    ] *= 1e6
    (folder / "model.safetensors").write_bytes(contents)
    return folder


@pytest.mark.parametrize(
    ("name", "asked", "given", "least_cosine"),
    [
        ("mean_pooling", None, "float16", 0.9999),
        ("mean_pooling", "bfloat16", "bfloat16", 0.999),
        ("mpnet_relative_bias", None, "float16", 0.9999),
        ("modernbert_biases", None, "float16", 0.9999),
        ("qwen3", None, "float16", 0.9999),
        ("gemma_causal_older_config", None, "bfloat16", 0.999),
        ("float16_overflow", None, "float32", 0.999999),
    ],
)
def test_a_model_is_served_in_the_narrowest_type_that_is_right(name, asked, given, least_cosine):
    texts, expected = first_answer(name)
    with cushare.Encoder(FOLDERS / name, precision=asked) as encoder:
        assert (encoder.precision, encoder.metrics().requests) == (given, 0)
        assert_aligned(encoder.embed(texts), expected, least_cosine)


def test_a_text_that_overflows_is_served_again_in_float32(with_a_huge_word):
    texts = [ORDINARY, OVERFLOWING, ORDINARY]
    with cushare.Encoder(with_a_huge_word, precision="float32") as encoder:
        expected = encoder.embed(texts)
    with cushare.Encoder(with_a_huge_word) as encoder:
        assert encoder.precision == "float16"
        assert_close(encoder.embed(texts), expected)
        assert_close([encoder.embed(OVERFLOWING)], expected[1:2])


def test_an_overflow_in_a_chosen_type_is_an_error_for_that_call_alone(with_a_huge_word):
    with cushare.Encoder(with_a_huge_word, precision="float16") as encoder:
        with pytest.raises(cushare.InvalidArgumentError, match="text 1 overflows float16"):
            encoder.embed([ORDINARY, OVERFLOWING])
        assert np.isfinite(encoder.embed(ORDINARY)).all()


def test_an_unknown_choice_of_kernels_is_refused(monkeypatch):
    monkeypatch.setenv("CUSHARE_ENCODER_KERNELS", "fast")
    with pytest.raises(cushare.InvalidArgumentError, match="CUSHARE_ENCODER_KERNELS"):
        cushare.Encoder(FOLDERS / "mean_pooling")


@pytest.mark.simulator
@pytest.mark.parametrize(("capability", "precision"), [("7.0", "float32"), ("8.0", "float16")])
def test_the_kernels_load_on_the_oldest_driver(capability, precision):
    program = "import cushare, sys; e = cushare.Encoder(sys.argv[1]); print(e.precision, abs(e.embed('tea')).max() > 0)"
    done = python("-c", program, FOLDERS / "mean_pooling", CUSHARE_SIM_CUDA="12.4", CUSHARE_SIM_CAPABILITY=capability)
    assert done.stdout.split() == [precision, "True"], done.stderr


def test_a_short_soak():
    sizes = ["--texts", 100, "--distinct", 8, "--words", 3, "--tasks", 4] if driver.SIMULATED else ["--texts", 100_000]
    done = python("soak_encoder.py", FOLDERS / "mean_pooling", *sizes, "--allow-growth", CUSHARE_ENCODER_KERNELS="")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["checked"] >= sizes[1]
