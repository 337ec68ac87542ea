"""Traps in the modules and prompts of sentence-transformers."""

import shutil
from pathlib import Path

from sentence_transformers import SentenceTransformer

from folders.parts import (
    HIDDEN,
    POOLING_FLAGS,
    POSITIONS,
    TEXTS,
    Case,
    add_module,
    add_pooling,
    random_like,
    save_weights,
    trap,
    update_json,
    write_classifier,
    write_dense,
    write_embedder,
    write_json,
    write_network,
    write_prompts,
)

# Pooling and the steps after it


@trap
def mean_pooling(folder: Path) -> Case:
    """Normalizing unasked, or leaving the special tokens out of the mean."""
    write_embedder(folder)
    return Case()


@trap
def cls_pooling(folder: Path) -> Case:
    """Taking the mean or BERT's pooler for the first token, or needing a folder for Normalize, which has none."""
    write_embedder(folder, modes=["cls_token"], hidden_size=128)
    add_module(folder, "Normalize", "2_Normalize")
    return Case()


@trap
def joined_pooling(folder: Path) -> Case:
    """Using one of several poolings, or joining them in the file's order instead of the library's."""
    write_embedder(folder, modes=POOLING_FLAGS)
    return Case()


@trap
def dense_pickled(folder: Path) -> Case:
    """Skipping a Dense or its tanh, not reading its pytorch_model.bin, or using BERT's tensor names for DistilBERT."""
    write_embedder(folder, "DistilBert")
    write_dense(folder / "2_Dense/pytorch_model.bin", HIDDEN, 48, "activation.Tanh")
    add_module(folder, "Dense", "2_Dense")
    return Case()


@trap
def dense_stacked(folder: Path) -> Case:
    """Reading an unlisted 2_Dense in place of the two that modules.json lists, or assuming a bias or a tanh."""
    write_embedder(folder)
    write_dense(folder / "2_Dense/model.safetensors", HIDDEN, 40, "linear.Identity")
    for path, inputs, outputs in (("2_Dense_96", HIDDEN, 96), ("3_Dense", 96, 40)):
        write_dense(folder / path / "model.safetensors", inputs, outputs, "linear.Identity", bias=False)
        add_module(folder, "Dense", path)
    add_module(folder, "Normalize", "4_Normalize")
    return Case()


@trap
def layer_norm_module(folder: Path) -> Case:
    """Skipping a LayerNorm module after the pooling."""
    write_embedder(folder)
    write_json(folder / "2_LayerNorm/config.json", {"dimension": HIDDEN})
    weights = {name: random_like(name, [HIDDEN]) for name in ("norm.weight", "norm.bias")}
    save_weights(folder / "2_LayerNorm/model.safetensors", weights)
    add_module(folder, "LayerNorm", "2_LayerNorm")
    return Case()


@trap
def truncate_dim(folder: Path) -> Case:
    """Ignoring a Matryoshka model's `truncate_dim`, or cutting before Normalize where the library cuts after it."""
    write_embedder(folder)
    add_module(folder, "Normalize", "2_Normalize")
    write_json(folder / "config_sentence_transformers.json", {"truncate_dim": 24})
    return Case()


@trap
def current_format(folder: Path) -> Case:
    """Knowing only the older class paths and pooling flags, and not what sentence-transformers 6 saves."""
    older = folder / "older"
    write_embedder(older, modes=["cls_token"])
    update_json(older / "sentence_bert_config.json", max_seq_length=24)
    write_dense(older / "2_Dense/model.safetensors", HIDDEN, 48, "activation.Tanh")
    add_module(older, "Dense", "2_Dense")
    add_module(older, "Normalize", "3_Normalize")
    SentenceTransformer(str(older), device="cpu").save(str(folder), create_model_card=False)
    shutil.rmtree(older)
    return Case()


@trap
def module_arguments(folder: Path) -> Case:
    """Refusing harmless `model_args`, or ignoring `tokenizer_args`, in sentence_bert_config.json."""
    write_embedder(folder)
    arguments = {"model_args": {"add_pooling_layer": False}, "tokenizer_args": {"truncation_side": "left"}}
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": POSITIONS, **arguments})
    return Case()


@trap
def pooling_in_listed_order(folder: Path) -> Case:
    """Joining the current format's poolings in the older format's order, or letting a stale flag win."""
    write_embedder(folder)
    update_json(folder / "1_Pooling/config.json", pooling_mode=["lasttoken", "max", "cls"])
    return Case()


@trap
def pooling_without_flags(folder: Path) -> Case:
    """Refusing a Pooling whose flags are all false, which the library takes for the mean."""
    write_embedder(folder, modes=[])
    return Case()


@trap
def dense_after_normalize(folder: Path) -> Case:
    """Normalizing last whatever the order, refusing a Dropout, or needing widths that are multiples of 8."""
    write_embedder(folder, modes=["cls_token", "mean_tokens"])
    add_module(folder, "Normalize", "2_Normalize")
    write_json(folder / "3_Dropout/config.json", {"dropout": 0.5})
    add_module(folder, "Dropout", "3_Dropout")
    for path, inputs, outputs, activation in (("4_Dense", 2 * HIDDEN, 37, "GELU"), ("5_Dense", 37, 5, "SiLU")):
        write_dense(folder / path / "model.safetensors", inputs, outputs, f"activation.{activation}")
        add_module(folder, "Dense", path)
    return Case()


@trap
def truncate_dim_past_width(folder: Path) -> Case:
    """Refusing a `truncate_dim` that is more than the width, which cuts nothing."""
    write_embedder(folder)
    write_json(folder / "config_sentence_transformers.json", {"truncate_dim": 100})
    return Case()


@trap
def transformer_in_subfolder(folder: Path) -> Case:
    """Looking for the transformer only at the top, or for its limit only in sentence_bert_config.json."""
    inner = folder / "0_Transformer"
    write_network(inner, "Roberta")
    write_json(inner / "sentence_roberta_config.json", {"max_seq_length": 20})
    add_module(folder, "Transformer", inner.name)
    add_pooling(folder)
    return Case()


@trap
def config_arguments(folder: Path) -> Case:
    """Ignoring `config_args`, or letting `max_seq_length` win over the limit in `tokenizer_args`."""
    write_embedder(folder)
    arguments = {"config_args": {"num_hidden_layers": 1}, "tokenizer_args": {"model_max_length": 30}}
    update_json(folder / "sentence_bert_config.json", without=["do_lower_case"], **arguments)
    return Case()


@trap
def embedder_with_spare_head(folder: Path) -> Case:
    """Taking an embedder for a reranker, since its weights still hold the head that it was trained with."""
    write_classifier(folder)
    add_module(folder, "Transformer", "")
    add_pooling(folder)
    return Case()


# Prompts


@trap
def prompt_by_default(folder: Path) -> Case:
    """Leaving out the prompt that `default_prompt_name` puts before every text."""
    write_embedder(folder)
    write_prompts(folder, "query")
    return Case()


@trap
def prompt_not_pooled(folder: Path) -> Case:
    """Averaging over the first token and the prompt, though `include_prompt` is false."""
    write_embedder(folder)
    write_prompts(folder, "query")
    update_json(folder / "1_Pooling/config.json", include_prompt=False)
    return Case()


@trap
def prompt_not_asked_for(folder: Path) -> Case:
    """Adding a prompt when none is the default."""
    write_embedder(folder)
    write_prompts(folder, None)
    return Case()


@trap
def prompt_absent_and_not_pooled(folder: Path) -> Case:
    """Refusing or dropping tokens for `include_prompt` false, which changes nothing when there is no prompt."""
    write_embedder(folder)
    update_json(folder / "1_Pooling/config.json", include_prompt=False)
    return Case()


@trap
def prompt_in_no_pooling(folder: Path) -> Case:
    """Leaving a prompt out of the mean alone, or numbering the weighted mean's tokens from the prompt's end."""
    write_embedder(folder, modes=POOLING_FLAGS)
    write_prompts(folder, "document")
    update_json(folder / "1_Pooling/config.json", include_prompt=False)
    return Case(inputs=[*TEXTS, ""])


@trap
def prompt_empty_by_default(folder: Path) -> Case:
    """Leaving the first token out of the pooling for a default prompt that is empty."""
    write_embedder(folder)
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": ""}, "default_prompt_name": "query"})
    update_json(folder / "1_Pooling/config.json", include_prompt=False)
    return Case()
