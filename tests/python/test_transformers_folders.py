"""What `cushare.transformers` makes of a model's folder, against what sentence-transformers makes of it."""

import importlib
import json
import os

import numpy as np
import pytest

import cushare
from support import on_threads, python
from transformers_support import (
    LIMIT,
    WIDTH,
    close,
    encode,
    encode_with_types,
    hf,
    random_model,
    save_with_tokenizer,
    served,
    st,
    torch,
)

modules = importlib.import_module("sentence_transformers.sentence_transformer.modules")

TEXTS = ["a cat", "Rail Delays continue", "", "ab cd", "far too long " * 40]
pytestmark = pytest.mark.usefixtures("context_preserved")

FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


def write(path, contents):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(contents))


def edit(path, **changes):
    write(path, {**(json.loads(path.read_text()) if path.exists() else {}), **changes})


def hub_folder(folder, modes=("mean",), *, dense=False, family="bert", limit=40):
    """A folder as sentence-transformers 2 wrote them, which is how most are on the Hub."""
    save_with_tokenizer(random_model(family), folder)
    write(folder / "sentence_bert_config.json", {"max_seq_length": limit, "do_lower_case": False})
    flags = {flag: mode in modes for mode, flag in FLAGS.items()}
    write(folder / "1_Pooling/config.json", {"word_embedding_dimension": WIDTH, **flags})
    parts = [("Transformer", ""), ("Pooling", "1_Pooling")]
    if dense:
        activation = "torch.nn.modules.activation.Tanh"
        sizes = {"in_features": WIDTH * len(modes), "out_features": 24}
        write(folder / "2_Dense/config.json", {**sizes, "bias": True, "activation_function": activation})
        layer = torch.nn.ModuleDict({"linear": torch.nn.Linear(**sizes)})
        torch.save(layer.state_dict(), folder / "2_Dense/pytorch_model.bin")
        parts += [("Dense", "2_Dense"), ("Normalize", "3_Normalize")]
    entries = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(parts)
    ]
    write(folder / "modules.json", entries)
    return folder


def sentence_model(folder, *steps, **options):
    transformer = modules.Transformer(str(save_with_tokenizer(random_model(), folder / "plain")), max_seq_length=40)
    return st.SentenceTransformer(modules=[transformer, *steps], device="cpu", **options)


def saved(model, folder):
    model.save(str(folder / "saved"), create_model_card=False)
    return folder / "saved"


def embed(folder, model=None, **options):
    with served.pipeline(folder if model is None else model, **options) as pipeline:
        return pipeline.run_many(encode(served.tokenizer(folder, truncate=True), TEXTS))


def reference(folder, **options):
    return st.SentenceTransformer(str(folder), device="cpu").encode(TEXTS, **options)


@pytest.mark.parametrize("modes", [*([mode] for mode in FLAGS), ["mean", "cls", "max"]], ids="+".join)
def test_the_pooling_of_a_folder_in_the_hubs_format_is_followed(tmp_path, modes):
    hub_folder(tmp_path, modes)
    close(embed(tmp_path), reference(tmp_path))


@pytest.mark.parametrize("family", ["bert", "qwen3"])
def test_dense_and_normalize_in_the_hubs_format_are_followed(tmp_path, family):
    hub_folder(tmp_path, ["lasttoken"], dense=True, family=family)
    close(embed(str(tmp_path)), reference(tmp_path))


@pytest.mark.parametrize("modes", ["cls", "max", "lasttoken", ("mean", "cls")], ids=str)
def test_the_pooling_of_a_folder_in_the_new_format_is_followed(tmp_path, modes):
    folder = saved(sentence_model(tmp_path, modules.Pooling(WIDTH, modes)), tmp_path)
    close(embed(folder), reference(folder))


def test_a_chain_of_steps_is_followed_from_a_folder_and_from_a_loaded_model(tmp_path):
    steps = [
        modules.Pooling(WIDTH, "cls"),
        modules.Normalize(),
        modules.Dense(WIDTH, 48, activation_function=torch.nn.GELU()),
        modules.Dropout(),
        modules.Dense(48, 32, bias=False, activation_function=None),
        modules.Normalize(),
    ]
    model = sentence_model(tmp_path, *steps, truncate_dim=20)
    folder = saved(model, tmp_path)
    expected = model.encode(TEXTS)
    assert expected.shape == (len(TEXTS), 20)
    close(embed(folder), expected)
    close(embed(folder, model), expected)
    assert np.array_equal(model.encode(TEXTS), expected)


def test_a_plain_encoders_folder_is_pooled_as_sentence_transformers_would(tmp_path):
    save_with_tokenizer(random_model("bert", hf.AutoModelForMaskedLM), tmp_path)
    close(embed(tmp_path), reference(tmp_path))


def test_options_replace_what_the_folder_says(tmp_path):
    mean = hub_folder(tmp_path / "mean")
    first = hub_folder(tmp_path / "cls", ["cls"])
    close(embed(mean, pooling="cls", normalize=True), reference(first, normalize_embeddings=True))

    dense = hub_folder(tmp_path / "dense", dense=True)
    without_normalize = st.SentenceTransformer(str(dense), device="cpu")
    del without_normalize[-1]
    close(embed(dense, normalize=False), without_normalize.encode(TEXTS))
    with pytest.raises(cushare.InvalidArgumentError, match=f"Dense takes {WIDTH} values, but the pooling gives"):
        served.pipeline(dense, pooling=["mean", "max"])


def test_a_reranker_gives_raw_scores_from_a_folder_and_from_a_loaded_model(tmp_path):
    plain = random_model("bert", hf.AutoModelForSequenceClassification, num_labels=1)
    model = st.CrossEncoder(str(save_with_tokenizer(plain, tmp_path / "plain")), device="cpu", max_length=30)
    folder = saved(model, tmp_path)
    pairs = [("a cat", "the cat sat"), ("a cat", "far too long " * 40), ("dogs " * 30, "b")]
    expected = model.predict(pairs, activation_fn=torch.nn.Identity())[:, None]
    for source in (folder, model):
        with served.pipeline(source) as pipeline:
            assert pipeline.max_sizes["tokens"] == 30
            close(pipeline.run_many(encode_with_types(served.tokenizer(folder, truncate=True), pairs)), expected)


@pytest.mark.parametrize(
    ("family", "of_the_module", "of_the_tokenizer", "expected"),
    [
        ("bert", 40, 20, 40),
        ("bert", None, 20, 20),
        ("bert", None, 10**30, LIMIT),
        ("bert", 1000, 20, LIMIT),
        ("roberta", None, 10**30, LIMIT),
    ],
)
def test_the_pipeline_and_the_tokenizer_share_the_limit(tmp_path, family, of_the_module, of_the_tokenizer, expected):
    hub_folder(tmp_path, family=family, limit=of_the_module)
    edit(tmp_path / "tokenizer_config.json", model_max_length=of_the_tokenizer)
    cut = served.tokenizer(tmp_path, truncate=True).encode("a " * 2000)
    with served.pipeline(tmp_path) as pipeline:
        assert pipeline.max_sizes["tokens"] == len(cut) == expected


def test_a_long_text_is_refused_and_not_cut_unless_that_is_asked_for(tmp_path):
    [ids] = encode(served.tokenizer(hub_folder(tmp_path)), ["a " * 100])
    assert len(ids) == 102
    with served.pipeline(tmp_path) as pipeline, pytest.raises(cushare.TooLargeError, match="40"):
        pipeline.run(ids)


@pytest.mark.parametrize(("truncate", "length"), [(False, 102), (True, 40)])
def test_the_tokenizer_ignores_the_padding_and_the_limit_in_its_own_file(tmp_path, truncate, length):
    hub_folder(tmp_path)
    stored = served.tokenizer(tmp_path)
    stored.enable_padding(length=16)
    stored.enable_truncation(16)
    stored.save(str(tmp_path / "tokenizer.json"))
    tokenizer = served.tokenizer(tmp_path, truncate=truncate)
    lengths = on_threads(4, lambda _: [len(ids) for ids in encode(tokenizer, ["a", "a " * 100])])
    assert lengths == [[3, length]] * 4


@pytest.mark.parametrize("lower_case", [False, True])
def test_the_tokenizer_lowers_the_case_and_cuts_as_the_folder_says(tmp_path, lower_case):
    hub_folder(tmp_path)
    save_with_tokenizer(random_model(), tmp_path, do_lower_case=False)
    edit(tmp_path / "tokenizer_config.json", truncation_side="left")
    edit(tmp_path / "sentence_bert_config.json", do_lower_case=lower_case)
    tokenizer = served.tokenizer(tmp_path)
    assert (tokenizer.encode("Cat").ids == tokenizer.encode("cat").ids) == lower_case
    close(embed(tmp_path), reference(tmp_path))


CHAT = {"message": {"method": "forward", "method_output_name": "last_hidden_state"}}


@pytest.mark.parametrize(
    ("file", "changes", "complaint"),
    [
        ("config_sentence_transformers.json", {"prompts": {"q": "ask: "}, "default_prompt_name": "q"}, '"ask: "'),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("1_Pooling/config.json", {"include_prompt": False}, "include_prompt"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("1_Pooling/config.json", {"pooling_mode_attention": True}, "pooling_mode_attention"),
        ("2_Dense/config.json", {"activation_function": "os.abort"}, "os.abort"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("3_Normalize/config.json", {"module_input_name": "token_embeddings"}, "token_embeddings"),
        ("sentence_bert_config.json", {"modality_config": CHAT}, "modality_config"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "fill-mask"),
        ("sentence_bert_config.json", {"config_args": {"is_decoder": True}}, "config_args"),
        ("sentence_bert_config.json", {"tokenizer_args": {"do_lower_case": False}}, "tokenizer_args"),
        ("adapter_config.json", {"peft_type": "LORA"}, "adapter"),
        ("config.json", {"auto_map": {"AutoModel": "own.RobertaModel"}}, "auto_map"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(tmp_path, file, changes, complaint):
    edit(hub_folder(tmp_path, dense=True) / file, **changes)
    for load in (served.pipeline, served.tokenizer):
        with pytest.raises(cushare.InvalidArgumentError, match=complaint) as refusal:
            load(tmp_path)
        assert "cushare.transformers" not in str(refusal.value)


def test_prompts_that_apply_only_when_asked_for_are_no_obstacle(tmp_path):
    edit(hub_folder(tmp_path) / "config_sentence_transformers.json", prompts={"query": "ask: "})
    close(embed(tmp_path), reference(tmp_path))


def test_a_module_that_is_not_followed_is_refused_by_name(tmp_path):
    model = sentence_model(tmp_path, modules.Pooling(WIDTH), modules.LayerNorm(WIDTH))
    for source in (model, saved(model, tmp_path)):
        with pytest.raises(cushare.InvalidArgumentError, match="LayerNorm"):
            served.pipeline(source)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"type": "own.Pooling"}, "own.Pooling"),
        ({"type": "sentence_transformers.models.Normalize", "path": "none"}, "Normalize"),
        ({"path": "../elsewhere"}, "outside its folder"),
        ({"path": None}, "modules.json"),
    ],
)
def test_a_wrong_list_of_modules_is_refused(tmp_path, changes, complaint):
    transformer, pooling = json.loads((hub_folder(tmp_path) / "modules.json").read_text())
    write(tmp_path / "modules.json", [transformer, {**pooling, **changes}])
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        served.pipeline(tmp_path)


def test_a_quantized_model_is_refused(tmp_path):
    edit(hub_folder(tmp_path) / "config.json", quantization_config={"quant_method": "fp8"})
    with pytest.raises(cushare.InvalidArgumentError, match="quantization_config"):
        served.pipeline(tmp_path)


def test_missing_weights_are_not_made_up(tmp_path):
    edit(save_with_tokenizer(random_model(), tmp_path) / "config.json", architectures=["BertForTokenClassification"])
    with pytest.raises(
        cushare.InvalidArgumentError, match=r"lacks 2 weights that its config.json needs, such as `classifier.bias`"
    ):
        served.pipeline(tmp_path)


def test_a_file_of_weights_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save(MakesAFolder(), hub_folder(tmp_path, dense=True) / "2_Dense/pytorch_model.bin")
    with pytest.raises(cushare.InvalidArgumentError, match=r"2_Dense/pytorch_model\.bin"):
        served.pipeline(tmp_path)
    assert not (tmp_path / "made").exists()


def test_missing_and_broken_files_are_named(tmp_path):
    with pytest.raises(cushare.NotFoundError, match="no folder"):
        served.pipeline(tmp_path / "absent")
    with pytest.raises(cushare.NotFoundError, match="absent"):
        served.pipeline(str(tmp_path / "absent"))
    with pytest.raises(cushare.NotFoundError, match=r"config.json"):
        served.pipeline(tmp_path)

    random_model().save_pretrained(tmp_path)
    with pytest.raises(cushare.NotFoundError, match="has no tokenizer"):
        served.tokenizer(tmp_path)
    (hub_folder(tmp_path) / "1_Pooling/config.json").unlink()
    with pytest.raises(cushare.NotFoundError, match="1_Pooling"):
        served.pipeline(tmp_path)
    (tmp_path / "modules.json").write_text("[{")
    with pytest.raises(cushare.InvalidArgumentError, match=r"modules.json is damaged"):
        served.pipeline(tmp_path)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def leave_an_lfs_pointer(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 123\n")


def leave_a_dangling_link(path):
    path.unlink()
    path.symlink_to("../../blobs/0123")


def hold_a_number(path):
    path.write_text("7")


@pytest.mark.parametrize("damage", [cut_short, leave_an_lfs_pointer, leave_a_dangling_link, hold_a_number])
@pytest.mark.parametrize(
    "file",
    [
        "model.safetensors",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "modules.json",
        "sentence_bert_config.json",
        "2_Dense/pytorch_model.bin",
    ],
)
def test_a_damaged_file_gives_a_typed_error_that_names_it(tmp_path, file, damage):
    damage(hub_folder(tmp_path, dense=True) / file)
    with pytest.raises((cushare.InvalidArgumentError, cushare.NotFoundError), match=file):
        served.pipeline(tmp_path)


@pytest.mark.parametrize("changes", [{"hidden_size": 2 * WIDTH}, {"num_attention_heads": 7}, {"model_type": "own"}])
def test_settings_that_do_not_fit_the_weights_are_named(tmp_path, changes):
    edit(hub_folder(tmp_path) / "config.json", **changes)
    with pytest.raises(cushare.InvalidArgumentError, match=r"config\.json"):
        served.pipeline(tmp_path)


def test_the_pooling_is_not_guessed_for_a_folder_that_has_lost_it(tmp_path):
    transformer, _ = json.loads((hub_folder(tmp_path, ["cls"]) / "modules.json").read_text())
    write(tmp_path / "modules.json", [transformer])
    with pytest.raises(cushare.InvalidArgumentError, match="does not say how to pool"):
        served.pipeline(tmp_path)
    (tmp_path / "modules.json").unlink()
    with pytest.raises(cushare.NotFoundError, match=r"no modules\.json"):
        served.pipeline(tmp_path)


def test_code_of_a_folders_own_is_no_obstacle_once_transformers_has_taken_it_in(tmp_path):
    expected = reference(hub_folder(tmp_path))
    (tmp_path / "own.py").write_text("raise SystemExit")
    edit(tmp_path / "config.json", auto_map={"AutoConfig": "own.BertConfig", "AutoModel": "own.BertModel"})
    close(embed(tmp_path), expected)


@pytest.mark.parametrize("kind", [hf.T5EncoderModel, hf.T5ForConditionalGeneration, hf.MT5EncoderModel])
def test_the_embeddings_of_a_t5_come_from_its_encoder(tmp_path, kind):
    network = kind(kind.config_class(vocab_size=100, d_model=WIDTH, d_kv=32, d_ff=96, num_layers=2, num_heads=2))
    save_with_tokenizer(network, hub_folder(tmp_path), model_input_names=["input_ids", "attention_mask"])
    edit(tmp_path / "config.json", is_encoder_decoder=True)
    model = st.SentenceTransformer(str(tmp_path), device="cpu")
    close(embed(tmp_path), model.encode(TEXTS))
    close(embed(tmp_path, model), model.encode(TEXTS))


@pytest.mark.parametrize("names", [["input_ids", "token_type_ids", "attention_mask"], ["input_ids", "attention_mask"]])
@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_a_reranker_takes_token_types_just_where_its_library_passes_them(tmp_path, family, names):
    save_with_tokenizer(random_model(family, hf.AutoModelForSequenceClassification, num_labels=1), tmp_path)
    edit(tmp_path / "tokenizer_config.json", model_input_names=names, model_max_length=30)
    model = st.CrossEncoder(str(tmp_path), device="cpu")
    pair = ("a cat", "the cat sat")
    expected = model.predict([pair], activation_fn=torch.nn.Identity())[:, None]
    [arrays] = encode_with_types(served.tokenizer(tmp_path), [pair])
    for source in (tmp_path, model):
        with served.pipeline(source) as pipeline:
            assert [(spec.name, spec.optional) for spec in pipeline.inputs] == [(name, False) for name in names[:-1]]
            close([pipeline.run(arrays[: len(names) - 1])], expected)


def test_a_folder_is_read_and_checked_with_no_driver_and_without_sentence_transformers(tmp_path):
    code = """
import sys, torch
import cushare.transformers
from cushare._models import check, forward, loading
model = loading.load(sys.argv[1], device=torch.device("cpu"))
check.check_packing(forward.PackedModel(model), model)
print(model.width, len(cushare.transformers.tokenizer(sys.argv[1]).encode("a")), "sentence_transformers" in sys.modules)
try:
    cushare.transformers.tokenizer("never/cached")
except cushare.NotFoundError as error:
    print(error)
"""
    settings = {"CUSHARE_DRIVER": str(tmp_path / "absent.so"), "HF_HUB_OFFLINE": "1"}
    result = python("-c", code, hub_folder(tmp_path, dense=True), **settings)
    assert result.stdout.startswith("24 3 False\n"), result.stderr
    assert "never/cached" in result.stdout
