"""Each folder of tests/models/folders holds one trap for a loader. The options are tried on the same folders."""

import numpy as np
import pytest

import cushare
from encoder_answers import (
    MODELS,
    assert_close,
    assert_right_by_default,
    assert_right_in_float32,
    needs_models,
    read_json,
)

pytestmark = needs_models

FOLDERS = MODELS / "folders"
NAMES = sorted(path.name for path in FOLDERS.glob("*"))


def answers_for(name):
    return read_json(FOLDERS / name / "expected.json")


def embed(name, **options):
    with cushare.Encoder(FOLDERS / name, precision="float32", truncate=True, **options) as encoder:
        return encoder.embed(answers_for(name)["texts"])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def folders_are_there():
    assert NAMES


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_is_right_in_float32(name):
    assert_right_in_float32(FOLDERS / name, answers_for(name))


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_folder_is_within_the_bound_by_default(name):
    assert_right_by_default(
        FOLDERS / name, answers_for(name), 0.999 if name.startswith(("bfloat16", "gemma")) else 0.9999
    )


@pytest.mark.parametrize(
    ("place", "pooling"), list(enumerate(["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]))
)
def test_pooling_replaces_the_folders_own(place, pooling):
    parts = np.split(np.array(answers_for("joined_pooling")["outputs"]), 6, axis=1)
    assert_close(embed("joined_pooling", pooling=pooling), parts[place])


def test_normalize_scales_vectors_to_length_1():
    assert_close(embed("mean_pooling", normalize=True), unit(answers_for("mean_pooling")["outputs"]))


def test_normalize_comes_after_the_folders_cut():
    assert_close(embed("truncate_dim", normalize=True), unit(answers_for("truncate_dim")["outputs"]))


def test_normalize_can_be_switched_off():
    vectors = embed("cls_pooling", normalize=False)
    assert np.linalg.norm(vectors, axis=1).min() > 2
    assert_close(unit(vectors), answers_for("cls_pooling")["outputs"])


def test_switching_normalize_off_keeps_one_that_a_dense_depends_on():
    assert_close(embed("dense_after_normalize", normalize=False), answers_for("dense_after_normalize")["outputs"])


def test_max_tokens_can_pass_the_folders_limit_but_not_its_positions():
    with cushare.Encoder(FOLDERS / "transformer_in_subfolder", max_tokens=64) as encoder:
        assert encoder.max_tokens == 64
    for limit in (2, 65):
        with pytest.raises(cushare.InvalidArgumentError, match=f"`max_tokens` must be from 3 to 64 .* is {limit}"):
            cushare.Encoder(FOLDERS / "transformer_in_subfolder", max_tokens=limit)


def test_a_rotary_models_limit_can_be_raised_to_what_its_config_allows():
    with cushare.Encoder(FOLDERS / "qwen3_window_and_yarn", max_tokens=1024) as encoder:
        assert encoder.embed("tea " * 400).shape == (64,)
    with pytest.raises(cushare.InvalidArgumentError, match="`max_tokens` must be from 2 to 1024"):
        cushare.Encoder(FOLDERS / "qwen3_window_and_yarn", max_tokens=1025)


def test_dimensions_cut_a_vector_after_its_dense_modules():
    expected = answers_for("gemma")
    with cushare.Encoder(FOLDERS / "gemma", precision="float32", truncate=True) as encoder:
        assert_close(encoder.embed(expected["texts"], dimensions=16), unit(np.array(expected["outputs"])[:, :16]))


def test_a_language_model_reranks_with_the_prompt_in_its_template():
    expected = answers_for("qwen3_reranker_plain")
    (query, document), score = expected["pairs"][0], expected["scores"][0][0]
    with cushare.Encoder(FOLDERS / "qwen3_reranker_plain", precision="float32") as encoder:
        # That is what the template says when it is given none.
        assert encoder.rerank(query, [document], prompt="find")[0].score == pytest.approx(score, abs=1e-4)
        assert encoder.rerank(query, [document], prompt="tea")[0].score != pytest.approx(score, abs=1e-3)
        with pytest.raises(cushare.TooLargeError, match="pair 1 has more than 64 tokens"):
            encoder.rerank(query, [document, "tea " * 1_000_000])
        with pytest.raises(cushare.InvalidArgumentError, match="cannot lay out the role `user`"):
            encoder.classify("tea")


def test_task_chooses_which_librarys_activation_applies():
    name = "rerank_several_labels"
    texts = ["tea", "the night ferry"]
    with cushare.Encoder(FOLDERS / name, task="classify", precision="float32") as encoder:
        assert list(encoder.labels) == ["contradiction", "entailment", "neutral"]
        powers = np.exp(encoder.classify(texts, raw=True))
        assert_close(encoder.classify(texts), powers / powers.sum(axis=1, keepdims=True))


def test_task_can_leave_a_head_out_or_bring_it_back():
    with cushare.Encoder(FOLDERS / "rerank_current_format", task="embed") as encoder:
        assert encoder.embed("tea").shape == (64,)
    with cushare.Encoder(FOLDERS / "embedder_with_spare_head", task="rerank") as encoder:
        assert encoder.score([("tea", "jam")]).shape == (1, 1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mean_pooling", {"task": "rerank"}, "no classifier"),
        ("mean_pooling", {"task": "classify_tokens"}, "no classifier"),
        ("qwen3_plain", {"task": "rerank"}, "cannot lay out the roles `query` and `document`"),
        ("classify_tokens_distilbert", {"task": "classify"}, "lacks the tensor `pre_classifier.weight`"),
        ("rerank_token_types", {"pooling": "mean"}, "`pooling` is only for embedding"),
        ("classify_tokens", {"normalize": True}, "`normalize` is only for embedding"),
        ("dense_after_normalize", {"pooling": "mean"}, "4_Dense/config.json takes 128 values"),
    ],
)
def test_an_option_that_makes_no_sense_for_the_model_is_refused(name, options, message):
    with pytest.raises(cushare.InvalidArgumentError, match=message):
        cushare.Encoder(FOLDERS / name, **options)
