"""A folder that is damaged, or that asks for what is not computed here, gets an error that names the cause."""

import json
import pickle
import re
import shutil
import struct

import numpy as np
import pytest

import cushare
from encoder_answers import MODELS, assert_right_in_float32, needs_models, read_json
from support import assert_clean, own_process

pytestmark = needs_models

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90868376\n"
QUERY = "encoder.layer.1.attention.self.query.weight"


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(MODELS / "folders" / name, tmp_path / "model")


def update(path, **changes):
    path.write_text(json.dumps((read_json(path) if path.exists() else {}) | changes))


def split_weights(folder):
    """The header and the data of a folder's model.safetensors."""
    content = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), bytearray(content[end:])


def join_weights(folder, header, data):
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def assert_refused(folder, *parts, error=cushare.InvalidArgumentError):
    with pytest.raises(error) as caught:
        cushare.Encoder(folder).close()
    for part in parts:
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("file", "changes", "named"),
    [
        ("config.json", {"model_type": "deberta-v2"}, '"deberta-v2"'),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("config.json", {"quantization_config": {"quant_method": "bitsandbytes"}}, "quantized"),
        ("config.json", {"is_decoder": True}, "decoder"),
        ("config.json", {"architectures": ["BertLMHeadModel"]}, "decoder"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"hidden_act": "mish"}, "mish"),
        ("config.json", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("adapter_config.json", {"peft_type": "LORA"}, "adapter"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "fill-mask"),
        ("sentence_bert_config.json", {"model_args": {"gguf_file": "model.gguf"}}, "gguf_file"),
        ("sentence_bert_config.json", {"config_args": {"is_decoder": True}}, "decoder"),
        ("sentence_bert_config.json", {"query_length": 32}, "query_length"),
        ("1_Pooling/config.json", {"pooling_mode": "attention"}, "attention"),
        ("1_Pooling/config.json", {"pooling_mode_median_tokens": True}, "median"),
        ("3_Dense/config.json", {"activation_function": "own.activations.Tanh"}, "own.activations.Tanh"),
        ("3_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("3_Dense/config.json", {"module_input_name": "token_embeddings"}, "token_embeddings"),
    ],
)
def test_what_is_not_computed_is_refused_by_name_before_any_weights_are_read(copy_of, file, changes, named):
    folder = copy_of("dense_stacked")
    update(folder / file, **changes)
    (folder / "model.safetensors").unlink()
    assert_refused(folder, named, "cushare.transformers")


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("modernbert", {"layer_types": ["chunked_attention"] * 4}, "chunked_attention"),
        ("modernbert", {"is_causal": True}, "decoder"),
        ("nomic", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("nomic", {"moe_every_n_layers": 2}, "moe_every_n_layers"),
        ("nomic", {"rotary_emb_interleaved": True}, "rotary_emb_interleaved"),
        ("nomic", {"rotary_emb_fraction": 0.5}, "rotary_emb_fraction"),
        ("nomic", {"prenorm": True}, "prenorm"),
        ("gte", {"layer_norm_type": "rms_norm"}, "rms_norm"),
        ("gte", {"rope_scaling": {"type": "ntk", "factor": 2, "mixed_b": 0.5}}, "mixed_b"),
        ("qwen3", {"auto_map": {"AutoModel": "own.Qwen3Model"}}, "auto_map"),
        ("qwen3", {"rope_scaling": {"rope_type": "longrope"}}, "longrope"),
        ("gemma", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
    ],
)
def test_a_variant_of_a_newer_family_is_refused_by_name(copy_of, name, changes, named):
    folder = copy_of(name)
    update(folder / "config.json", **changes)
    (folder / "model.safetensors").unlink()
    assert_refused(folder, named, "cushare.transformers")


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{% for each in messages %}{{ each.content | trim }}{% endfor %}", "changes the texts"),
        ("{% for each in messages %}{{ each.content[:500] }}{% endfor %}", "changes the texts"),
        ("{{ messages[0].content }}", "leaves a text out"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fails"),
        ("{% if %}", "fails"),
    ],
)
def test_a_chat_template_that_cannot_be_followed_is_refused(copy_of, template, reason):
    folder = copy_of("qwen3_reranker")
    (folder / "chat_template.jinja").write_text(template)
    assert_refused(folder, "chat template", reason)


@pytest.mark.simulator
@own_process(CUSHARE_ENCODER_KERNELS="portable")
def test_a_model_that_is_too_large_for_the_device_gives_both_sizes_and_leaks_nothing():
    simulator, ctx, total = cushare.Simulator(), cushare.Context.primary(0), 64 << 20
    simulator.set_device_memory(0, total)
    before = simulator.counts().device_allocations
    # The first can never fit. The second fails once its weights are on the device.
    for rows, taken in [(100_000, 1), (10_000, 50 << 20)]:
        with ctx.alloc(taken), pytest.raises(cushare.OutOfMemoryError, match=rf"needs \d+ bytes .* of {total} bytes"):
            cushare.Encoder(MODELS / "folders/qwen3", max_packed_rows=rows)
        assert_clean()
        assert simulator.counts().device_allocations == before
    cushare.Encoder(MODELS / "folders/qwen3", max_packed_rows=10_000, precision="float16").close()


@pytest.mark.parametrize("kind", ["sentence_transformers.sparse_encoder.models.SpladePooling", "own.Pooling"])
def test_an_unknown_module_is_refused(copy_of, kind):
    folder = copy_of("mean_pooling")
    transformer, pooling = read_json(folder / "modules.json")
    (folder / "modules.json").write_text(json.dumps([transformer, pooling | {"type": kind}]))
    assert_refused(folder, kind, "cushare.transformers")


def test_an_unknown_head_is_left_out_only_when_asked(copy_of):
    folder = copy_of("gamma_and_beta")
    update(folder / "config.json", architectures=["BertForQuestionAnswering"])
    assert_refused(folder, "BertForQuestionAnswering", "`task`")
    with cushare.Encoder(folder, task="embed") as encoder:
        assert encoder.dimensions == 64


def test_a_head_whose_use_is_not_stated_needs_a_task(copy_of):
    folder = copy_of("classify_tokens")
    update(folder / "config.json", architectures=["BertModel"])
    assert_refused(folder, "3 outputs", "`task`")


def test_an_unknown_activation_of_scores_is_refused(copy_of):
    folder = copy_of("rerank_raw_scores")
    update(folder / "config.json", sbert_ce_default_activation_function="own.Scale")
    assert_refused(folder, "own.Scale")


@pytest.mark.parametrize(
    ("name", "file", "changes", "message"),
    [
        ("mean_pooling", "config.json", {"hidden_size": "64"}, "`hidden_size`"),
        ("mean_pooling", "config.json", {"num_attention_heads": 0}, "`num_attention_heads`"),
        ("mean_pooling", "config.json", {"num_attention_heads": 3}, "does not divide"),
        ("mean_pooling", "config.json", {"num_hidden_layers": 2**60}, "lacks the tensor `encoder.layer.2."),
        ("mean_pooling", "config.json", {"intermediate_size": 96}, "[128, 64], but the model's settings need [96, 64]"),
        ("mean_pooling", "config.json", {"layer_norm_eps": -1}, "`layer_norm_eps`"),
        ("mean_pooling", "sentence_bert_config.json", {"max_seq_length": 2}, "leaves no room"),
        ("qwen3", "config.json", {"num_key_value_heads": 3}, "does not divide"),
        ("qwen3", "config.json", {"head_dim": 2**60}, "`head_dim`"),
        ("qwen3", "config.json", {"rope_theta": 0}, "`rope_theta`"),
        ("modernbert", "config.json", {"layer_types": ["full_attention"]}, "all 4 layers"),
        ("modernbert", "config.json", {"mlp_bias": True}, "lacks the tensor `layers.0.mlp.Wi.bias`"),
        ("qwen3_reranker", "1_LogitScore/config.json", {"true_token_id": 512}, "no row for the token 512"),
        ("roberta_positions", "config.json", {"pad_token_id": 70_000}, "leaves no room"),
        ("prompt_by_default", "config_sentence_transformers.json", {"default_prompt_name": "gone"}, '"gone"'),
        ("truncate_dim", "config_sentence_transformers.json", {"truncate_dim": 0}, "`truncate_dim`"),
        ("classify_tokens", "config.json", {"id2label": {"0": "O", "1": "B"}}, "`id2label`"),
        ("sharded_weights", "model.safetensors.index.json", {"weight_map": {"a": "../a.safetensors"}}, "outside"),
    ],
)
def test_a_wrong_setting_is_named(copy_of, name, file, changes, message):
    folder = copy_of(name)
    update(folder / file, **changes)
    assert_refused(folder, message)


def test_a_module_outside_the_folder_is_not_read(copy_of):
    folder = copy_of("mean_pooling")
    transformer, pooling = read_json(folder / "modules.json")
    for path in ("../model/1_Pooling", str(folder / "1_Pooling")):
        (folder / "modules.json").write_text(json.dumps([transformer, pooling | {"path": path}]))
        assert_refused(folder, "outside its folder")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mean_pooling", "config.json"),
        ("mean_pooling", "modules.json"),
        ("mean_pooling", "model.safetensors"),
        ("mean_pooling", "1_Pooling/config.json"),
        ("dense_stacked", "3_Dense/config.json"),
        ("dense_stacked", "3_Dense/model.safetensors"),
        ("sharded_weights", "model-00002-of-00003.safetensors"),
    ],
)
def test_a_lost_file_is_named(copy_of, name, file):
    folder = copy_of(name)
    (folder / file).unlink()
    assert_refused(folder, file, error=cushare.NotFoundError)


DAMAGES = {
    "empty": lambda content: b"",
    "cut in half": lambda content: content[: len(content) // 2],
    "cut near its end": lambda content: content[:-3],
    "a web page": lambda content: b"<!DOCTYPE html><html>Sign in to go on</html>",
    "zeros": lambda content: bytes(len(content)),
    "a pointer": lambda content: LFS_POINTER,
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("prompt_by_default", "config.json"),
        ("prompt_by_default", "modules.json"),
        ("prompt_by_default", "sentence_bert_config.json"),
        ("prompt_by_default", "config_sentence_transformers.json"),
        ("prompt_by_default", "1_Pooling/config.json"),
        ("prompt_by_default", "tokenizer.json"),
        ("prompt_by_default", "tokenizer_config.json"),
        ("prompt_by_default", "model.safetensors"),
        ("sharded_weights", "model.safetensors.index.json"),
        ("sharded_weights", "model-00003-of-00003.safetensors"),
        ("pickled_weights", "pytorch_model.bin"),
        ("pickled_before_zip", "pytorch_model.bin"),
        ("dense_pickled", "2_Dense/pytorch_model.bin"),
    ],
)
def test_a_damaged_file_is_named(copy_of, name, file, damage):
    path = copy_of(name) / file
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    folder = path.parents[file.count("/")]
    assert_refused(folder, str(path), *(["git lfs pull"] if damage == "a pointer" else []))


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite_is_named(copy_of, value):
    folder = copy_of("mean_pooling")
    header, data = split_weights(folder)
    struct.pack_into("<f", data, header[QUERY]["data_offsets"][1] - 4, value)
    join_weights(folder, header, data)
    assert_refused(folder, "model.safetensors", QUERY, "NaN or infinity")


def test_weights_that_are_integers_are_refused(copy_of):
    folder = copy_of("mean_pooling")
    header, data = split_weights(folder)
    header[QUERY] |= {"dtype": "I8", "shape": [256, 64]}
    join_weights(folder, header, data)
    assert_refused(folder, QUERY, "quantized", "cushare.transformers")


def keep_rows(folder, table, count):
    """Shortens a table. The rest of its bytes become a tensor that nothing uses."""
    header, data = split_weights(folder)
    (rows, width), (start, end) = header[table]["shape"], header[table]["data_offsets"]
    middle = start + count * width * 4
    header[table] |= {"shape": [count, width], "data_offsets": [start, middle]}
    header["rest"] = {"dtype": "F32", "shape": [rows - count, width], "data_offsets": [middle, end]}
    join_weights(folder, header, data)


def test_a_vocabulary_that_passes_its_table_is_refused(copy_of):
    folder = copy_of("mean_pooling")
    keep_rows(folder, "embeddings.word_embeddings.weight", 100)
    assert_refused(folder, "rows for only 100")


def test_token_types_that_pass_their_table_are_refused(copy_of):
    folder = copy_of("rerank_token_types")
    keep_rows(folder, "bert.embeddings.token_type_embeddings.weight", 1)
    assert_refused(folder, "2 token types")


def test_an_added_token_with_no_row_fails_only_the_call_that_uses_it(copy_of):
    folder = copy_of("mean_pooling")
    tokenizer = read_json(folder / "tokenizer.json")
    count = len(tokenizer["model"]["vocab"])
    added = tokenizer["added_tokens"][0] | {"id": count, "content": "[SPARE]"}
    update(folder / "tokenizer.json", added_tokens=[*tokenizer["added_tokens"], added])
    keep_rows(folder, "embeddings.word_embeddings.weight", count)
    assert_right_in_float32(folder, read_json(folder / "expected.json"))
    with cushare.Encoder(folder) as encoder:
        with pytest.raises(cushare.InvalidArgumentError, match=f"text 1 .*{count}"):
            encoder.embed(["tea", "tea [SPARE]"])
        assert encoder.embed("tea").shape == (64,)


def test_a_limit_past_the_table_of_positions_is_lowered(copy_of):
    folder = copy_of("roberta_positions")
    update(folder / "sentence_bert_config.json", max_seq_length=66)
    assert_right_in_float32(folder, read_json(folder / "expected.json"))


def test_a_pickle_runs_no_code(copy_of, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = copy_of("pickled_weights")
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps({"weight": MakesAFile()}, protocol=2))
    assert_refused(folder, "pytorch_model.bin")
    assert not (tmp_path / "ran").exists()


@pytest.mark.simulator
def test_weights_that_are_cut_while_in_use_give_an_error(copy_of):
    path = copy_of("mean_pooling") / "model.safetensors"
    with cushare.Encoder(path.parent) as encoder:
        path.write_bytes(b"")
        with pytest.raises(cushare.CudaError, match=re.escape(f"{path} has changed")):
            encoder.embed("tea")


def test_files_that_an_editor_on_windows_saved_are_read(copy_of):
    folder = copy_of("prompt_not_pooled")
    expected = read_json(folder / "expected.json")
    for path in folder.rglob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_right_in_float32(folder, expected)
