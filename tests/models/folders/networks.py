"""Traps in networks and in the files of their weights."""

from pathlib import Path

import torch

from folders.parts import (
    CORPUS,
    HIDDEN,
    LONG,
    POSITIONS,
    TEXTS,
    Case,
    add_module,
    save_weights,
    scale_weights,
    take_weights,
    trap,
    update_json,
    write_embedder,
    write_json,
    write_network,
)

# The network


@trap
def roberta_positions(folder: Path) -> Case:
    """Numbering RoBERTa's positions from 0, or counting a padding token that a text spells out."""
    write_embedder(folder, "Roberta")
    return Case(inputs=[*TEXTS, "the night<pad> ferry<pad><pad> leaves"])


@trap
def mpnet_relative_bias(folder: Path) -> Case:
    """Leaving out MPNet's relative attention bias or position offset, or measuring distances across texts."""
    write_embedder(folder, "MPNet")
    add_module(folder, "Normalize", "2_Normalize")
    return Case()


def write_gelu_embedder(folder: Path, activation: str) -> None:
    """Moves the activation's inputs near -2.7, where the two forms of GELU differ most, and magnifies its outputs."""
    write_embedder(folder, hidden_act=activation)
    weights = take_weights(folder)
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        weights[f"{layer}.intermediate.dense.weight"] *= 0.2
        weights[f"{layer}.intermediate.dense.bias"] -= 2.7
        weights[f"{layer}.output.dense.weight"] *= 40
    save_weights(folder / "model.safetensors", weights)


@trap
def gelu_exact(folder: Path) -> Case:
    """Computing `gelu` with the tanh approximation."""
    write_gelu_embedder(folder, "gelu")
    return Case()


@trap
def gelu_tanh(folder: Path) -> Case:
    """Computing `gelu_new` with the error function."""
    write_gelu_embedder(folder, "gelu_new")
    return Case()


@trap
def float16_overflow(folder: Path) -> Case:
    """Lowering float32 to float16 unasked, which here turns activations above 65,504 into NaN."""
    write_embedder(folder)
    scale_weights(folder, {"layer.0.intermediate.dense.weight": 1e3, "layer.0.output.dense.weight": 1e3})
    return Case()


@trap
def mpnet_far_apart(folder: Path) -> Case:
    """Putting a distance in the wrong one of MPNet's buckets, or reading past the last."""
    write_embedder(folder, "MPNet", ["cls_token", "lasttoken"], max_position_embeddings=202)
    update_json(folder / "sentence_bert_config.json", max_seq_length=200)
    return Case(inputs=[LONG, LONG * 2, LONG * 4])


@trap
def roberta_padding_id(folder: Path) -> Case:
    """Numbering positions from 2, when `pad_token_id` is not 1."""
    write_embedder(folder, "XLMRoberta", pad_token_id=0)
    return Case()


@trap
def camembert(folder: Path) -> Case:
    """Taking CamemBERT for BERT, when it numbers its positions as RoBERTa does."""
    write_embedder(folder, "Camembert")
    return Case()


@trap
def electra_projection(folder: Path) -> Case:
    """Leaving out the projection from ELECTRA's narrow tables, or putting it before their norm."""
    write_network(folder, "Electra", "ForPreTraining")
    return Case()


@trap
def heads_of_64(folder: Path) -> Case:
    """Assuming heads of 32, or going wrong on either side of a tile's edge."""
    write_embedder(folder, hidden_size=128, num_hidden_layers=1, max_position_embeddings=130)
    update_json(folder / "sentence_bert_config.json", max_seq_length=130)
    return Case(inputs=[" ".join((CORPUS.split() * 2)[: tokens - 2]) for tokens in (2, 16, 17, 63, 64, 65, 128, 129)])


@trap
def longest_text(folder: Path) -> Case:
    """Assuming that a text has at most 512 tokens."""
    sizes = {"hidden_size": 32, "num_attention_heads": 1, "num_hidden_layers": 1, "max_position_embeddings": 8194}
    write_embedder(folder, "XLMRoberta", ["cls_token", "lasttoken"], **sizes)
    update_json(folder / "sentence_bert_config.json", max_seq_length=8192)
    return Case(inputs=["tea", " ".join([CORPUS] * 130)])


@trap
def activation_and_epsilon(folder: Path) -> Case:
    """Assuming GELU, or the usual epsilon in the norms."""
    write_embedder(folder, hidden_act="relu", layer_norm_eps=0.1)
    return Case()


@trap
def distilbert_settings(folder: Path) -> Case:
    """Reading BERT's names for DistilBERT's activation and epsilon, which it ignores."""
    write_embedder(folder, "DistilBert", activation="silu", hidden_act="relu", layer_norm_eps=0.1)
    return Case()


# The weights' files and names


@trap
def gamma_and_beta(folder: Path) -> Case:
    """Failing on a pretraining checkpoint: a `bert.` prefix, norms named gamma and beta, a spare head and no pooler."""
    write_network(folder, head="ForMaskedLM")
    weights = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): tensor
        for name, tensor in take_weights(folder).items()
    }
    save_weights(folder / "model.safetensors", weights)
    return Case()


@trap
def sharded_weights(folder: Path) -> Case:
    """Needing one model.safetensors, or reading a stray file that the index does not list."""
    write_embedder(folder, "XLMRoberta")
    weights = take_weights(folder)
    files = {name: f"model-{index % 3 + 1:05}-of-00003.safetensors" for index, name in enumerate(weights)}
    for file in set(files.values()):
        save_weights(folder / file, {name: weights[name] for name in weights if files[name] == file})
    save_weights(folder / "model.old.safetensors", {name: -tensor for name, tensor in weights.items()})
    size = sum(tensor.nbytes for tensor in weights.values())
    write_json(folder / "model.safetensors.index.json", {"metadata": {"total_size": size}, "weight_map": files})
    return Case()


@trap
def pickled_weights(folder: Path) -> Case:
    """Needing safetensors, or failing on the int64 `position_ids` that older checkpoints hold."""
    write_embedder(folder, "XLMRoberta", ["cls_token"])
    positions = torch.arange(POSITIONS + 2).expand(1, -1)
    save_weights(folder / "pytorch_model.bin", {"embeddings.position_ids": positions} | take_weights(folder))
    return Case()


def write_typed_embedder(folder: Path, dtype: str) -> None:
    write_embedder(folder)
    weights = {name: tensor.to(getattr(torch, dtype)) for name, tensor in take_weights(folder).items()}
    save_weights(folder / "model.safetensors", weights)
    update_json(folder / "config.json", without=["dtype"], torch_dtype=dtype)


@trap
def bfloat16_weights(folder: Path) -> Case:
    """Failing to widen bfloat16 weights when float32 is asked for."""
    write_typed_embedder(folder, "bfloat16")
    return Case()


@trap
def float16_weights(folder: Path) -> Case:
    """Failing to widen float16 weights when float32 is asked for."""
    write_typed_embedder(folder, "float16")
    return Case()


@trap
def float64_weights(folder: Path) -> Case:
    """Failing to narrow float64 weights."""
    write_typed_embedder(folder, "float64")
    return Case()


@trap
def pickled_before_zip(folder: Path) -> Case:
    """Knowing only PyTorch's zip files, or ignoring the strides of tensors that were saved transposed."""
    write_embedder(folder)
    weights = {name: tensor.half().t().contiguous().t() for name, tensor in take_weights(folder).items()}
    torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    return Case()


@trap
def pickled_shards(folder: Path) -> Case:
    """Knowing only the index of safetensors files, or ignoring the offsets of tensors that share their storage."""
    write_embedder(folder)
    weights = take_weights(folder)
    files = {name: f"pytorch_model-{index % 2 + 1:05}-of-00002.bin" for index, name in enumerate(weights)}
    for file in set(files.values()):
        names = [name for name in weights if files[name] == file]
        joined = torch.cat([weights[name].flatten() for name in names])
        views = zip(names, torch.split(joined, [weights[name].numel() for name in names]), strict=True)
        save_weights(folder / file, {name: view.view_as(weights[name]) for name, view in views})
    write_json(folder / "pytorch_model.bin.index.json", {"metadata": {}, "weight_map": files})
    return Case()


@trap
def stale_pickle(folder: Path) -> Case:
    """Preferring a pytorch_model.bin to the model.safetensors beside it."""
    write_embedder(folder)
    save_weights(folder / "pytorch_model.bin", {"embeddings.word_embeddings.weight": torch.zeros(1, HIDDEN)})
    return Case()
