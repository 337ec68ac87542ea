"""Traps in rerankers and classifiers."""

import shutil
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder

from folders.parts import (
    HIDDEN,
    LONG_PAIRS,
    PAIRS,
    Case,
    add_module,
    trap,
    update_json,
    write_classifier,
    write_dense,
    write_embedder,
    write_json,
    write_network,
)

# Rerankers


@trap
def rerank_token_types(folder: Path) -> Case:
    """Dropping a pair's token types or BERT's pooler, or the sigmoid that one label gets by default."""
    write_classifier(folder)
    return Case("rerank", [*PAIRS, ("tea", ""), ("", "tea")])


@trap
def rerank_raw_scores(folder: Path) -> Case:
    """Applying a sigmoid, when config.json asks for no activation."""
    write_classifier(folder, sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    return Case("rerank", PAIRS)


@trap
def rerank_long_pairs(folder: Path) -> Case:
    """Cutting only the second text of a pair, or its last separator, instead of the longer text first."""
    write_classifier(folder)
    return Case("rerank", LONG_PAIRS)


@trap
def rerank_distilbert(folder: Path) -> Case:
    """Passing token types to DistilBERT, which has none, or giving its head a tanh for its ReLU."""
    write_classifier(folder, "DistilBert")
    return Case("rerank", PAIRS)


@trap
def rerank_types_withheld(folder: Path) -> Case:
    """Passing a pair's token types, when the tokenizer's `model_input_names` keeps them from the model."""
    write_classifier(folder)
    update_json(folder / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    return Case("rerank", PAIRS)


@trap
def rerank_generic_tokenizer(folder: Path) -> Case:
    """Passing a pair's token types, which transformers 5 withholds when the tokenizer's class is the generic one."""
    write_classifier(folder)
    update_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    return Case("rerank", PAIRS)


@trap
def rerank_named_as_encoder(folder: Path) -> Case:
    """Taking a reranker for an embedder, since `architectures` names the bare encoder though it has a head."""
    write_classifier(folder)
    update_json(folder / "config.json", architectures=["BertModel"])
    return Case("rerank", PAIRS)


@trap
def rerank_current_format(folder: Path) -> Case:
    """Taking modules.json for the sign of an embedder, or missing the limit and activation that CrossEncoder saves."""
    older = folder / "older"
    write_classifier(older)
    model = CrossEncoder(str(older), device="cpu", max_length=24, activation_fn=torch.nn.Identity())
    model.save(str(folder), create_model_card=False)
    shutil.rmtree(older)
    return Case("rerank", [*PAIRS, *LONG_PAIRS])


@trap
def rerank_electra(folder: Path) -> Case:
    """Giving ELECTRA's head a tanh for its GELU, or a projection to tables that are as wide as its layers."""
    write_classifier(folder, "Electra", embedding_size=HIDDEN)
    return Case("rerank", PAIRS)


@trap
def rerank_xlm_roberta(folder: Path) -> Case:
    """Giving the second text a token type that XLM-R has no row for, or only one separator."""
    write_classifier(folder, "XLMRoberta")
    return Case("rerank", [*PAIRS, *LONG_PAIRS])


@trap
def rerank_several_labels(folder: Path) -> Case:
    """Taking a CrossEncoder with three labels for a classifier, or missing the activation in its config.json."""
    saved = {"activation_fn": "torch.nn.modules.activation.Tanh", "version": "4.1.0"}
    write_classifier(folder, "Roberta", ["contradiction", "entailment", "neutral"], sentence_transformers=saved)
    return Case("rerank", PAIRS)


@trap
def rerank_by_modules(folder: Path) -> Case:
    """Looking for a classifier, when a CrossEncoder scores with a Pooling and a Dense."""
    write_embedder(folder, modes=["cls_token"])
    write_json(folder / "config_sentence_transformers.json", {"model_type": "CrossEncoder"})
    write_dense(folder / "2_Dense/model.safetensors", HIDDEN, 1, "linear.Identity")
    update_json(folder / "2_Dense/config.json", module_output_name="scores")
    add_module(folder, "Dense", "2_Dense")
    return Case("rerank", PAIRS)


# Classifiers


@trap
def classify_label_order(folder: Path) -> Case:
    """Ordering `id2label` by its keys as text, which puts 10 before 2, or by the labels' names."""
    labels = ["tea", "jam", "pier", "crew", "boat", "dawn", "stove", "plum", "bread", "night", "cafe", "ferry"]
    write_classifier(folder, "Roberta", labels)
    update_json(folder / "config.json", id2label=dict(sorted((str(id_), name) for id_, name in enumerate(labels))))
    return Case("classify")


@trap
def classify_several_labels(folder: Path) -> Case:
    """Taking a softmax, when `problem_type` gives each label its own sigmoid."""
    write_classifier(folder, "MPNet", ["travel", "food", "weather"], problem_type="multi_label_classification")
    return Case("classify")


@trap
def classify_tokens(folder: Path) -> Case:
    """Pooling a token classifier, or dropping the rows of its special tokens."""
    write_network(folder, head="ForTokenClassification", id2label=dict(enumerate(["O", "B-PLACE", "I-PLACE"])))
    return Case("classify_tokens")


@trap
def classify_regression(folder: Path) -> Case:
    """Applying any activation to a regression's outputs, or needing names for the two labels that are the default."""
    write_network(folder, "Camembert", "ForSequenceClassification", problem_type="regression")
    return Case("classify")


@trap
def classify_tokens_distilbert(folder: Path) -> Case:
    """Looking for the layer that DistilBERT has before its classifier of texts, in its classifier of tokens."""
    write_network(folder, "DistilBert", "ForTokenClassification", id2label=dict(enumerate(["O", "B-FOOD"])))
    return Case("classify_tokens")
