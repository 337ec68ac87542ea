"""Traps in the models that began as decoders: Qwen3 and EmbeddingGemma."""

import json
import shutil
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder

from folders.parts import (
    HIDDEN,
    LONG,
    LONG_PAIRS,
    PAIRS,
    SPACED,
    TEXTS,
    UNICODE,
    Case,
    add_module,
    scale_weights,
    trap,
    update_json,
    write_classifier,
    write_dense,
    write_embedder,
    write_network,
    write_prompts,
    write_qwen_byte_pairs,
)

AWKWARD = (*TEXTS, *SPACED, *UNICODE, "It's 1212.\n\nWE'LL sail<|im_end|> <eos>")

PAIR_TEMPLATE = """\
{%- set task = messages | selectattr("role", "eq", "system") | map(attribute="content") | first | default("find") -%}
<|im_start|>{{ task }}
Q: {{ messages | selectattr("role", "eq", "query") | map(attribute="content") | first }}
D: {{ messages | selectattr("role", "eq", "document") | map(attribute="content") | first }}{{ eos_token }}
<think>

</think>


"""
CONVERSATION_TEMPLATE = """\
{% for message in messages[::-1] | reverse %}
    {% if message.role in ["system", "user"] and not message.content.startswith("<tool>") %}
        {{- "<|im_start|>" + message.role + "\\n" + message.content + "<|im_end|>\\n" -}}
    {% endif %}
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant{% endif %}
"""

# Qwen3


@trap
def qwen3(folder: Path) -> Case:
    """No causal mask or norm of the heads, the wrong key head, or a chat template that the modules do not ask for."""
    write_embedder(folder, "Qwen3", ["lasttoken"])
    add_module(folder, "Normalize", "2_Normalize")
    write_prompts(folder, "query")
    (folder / "sentence_bert_config.json").unlink()
    update_json(folder / "tokenizer_config.json", chat_template=CONVERSATION_TEMPLATE, model_max_length=131_072)
    older = {"rope_theta": 1_000_000, "rope_scaling": None, "sliding_window": 4, "max_window_layers": 0}
    without = ["rope_parameters", "layer_types"]
    update_json(folder / "config.json", without=without, architectures=["Qwen3ForCausalLM"], **older)
    return Case(inputs=AWKWARD)


@trap
def qwen3_window_and_yarn(folder: Path) -> Case:
    """A causal window that is one key off, or YaRN without its blend or its factor for the scores."""
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256, "rope_theta": 100.0}
    window = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
    write_embedder(folder, "Qwen3", rope_parameters=yarn, attention_bias=True, max_position_embeddings=1024, **window)
    update_json(folder / "config.json", without=["layer_types"])
    return Case()


@trap
def qwen3_both_ways(folder: Path) -> Case:
    """Keeping the causal mask when `is_causal` is false, or assuming that heads share out the width."""
    window = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
    write_embedder(
        folder, "Qwen3", is_causal=False, num_attention_heads=3, num_key_value_heads=1, head_dim=128, **window
    )
    return Case()


@trap
def qwen3_plain(folder: Path) -> Case:
    """Taking the mean of a plain language model's rows, or leaving out its chat template."""
    write_network(folder, "Qwen3", "ForCausalLM")
    (folder / "chat_template.jinja").write_text(CONVERSATION_TEMPLATE)
    return Case(inputs=[*TEXTS, ""])


def write_language_reranker(folder: Path, *, is_tied: bool) -> None:
    write_network(folder, "Qwen3", "ForCausalLM", tie_word_embeddings=is_tied)
    # The table may also be the head, whose logits should be about as large as other heads'.
    scale_weights(folder, {"embed_tokens.weight": 0.15})
    write_qwen_byte_pairs(folder, ends_texts=False)
    update_json(folder / "tokenizer_config.json", chat_template=PAIR_TEMPLATE)


@trap
def qwen3_reranker(folder: Path) -> Case:
    """Putting the prompt before the query and not in its place, or cutting the template's end off a long pair."""
    source = folder / "source"
    write_language_reranker(source, is_tied=True)
    options = {"prompts": {"query": "the answer"}, "default_prompt_name": "query"}
    CrossEncoder(str(source), device="cpu", activation_fn=torch.nn.Identity(), **options).save(
        str(folder), create_model_card=False
    )
    shutil.rmtree(source)
    return Case("rerank", [*PAIRS, *LONG_PAIRS, ("", ""), (" tea ", "jam.\n")])


@trap
def qwen3_reranker_plain(folder: Path) -> Case:
    """Scoring with the table of words when the head has its own, or needing modules.json to know a reranker."""
    write_language_reranker(folder, is_tied=False)
    return Case("rerank", [*PAIRS, ("Who sells tea?", LONG)])


@trap
def qwen3_classifier(folder: Path) -> Case:
    """Reading the last token when it is padding, or using the chat template, which a classifier does not."""
    write_qwen_byte_pairs(folder)
    padding = json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"][0]["id"]
    write_classifier(folder, "Qwen3", ["a", "b", "c"], pad_token_id=padding)
    (folder / "chat_template.jinja").write_text(CONVERSATION_TEMPLATE)
    return Case("classify", [*TEXTS, "", "the<|endoftext|> ferry<|endoftext|>"])


# Gemma


@trap
def gemma(folder: Path) -> Case:
    """Not halving the window that looks both ways, not adding 1 to the norms' weights, or not scaling the words."""
    layers = {"num_hidden_layers": 3, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 256, "query_pre_attn_scalar": 256}
    write_embedder(folder, "Gemma3Text", use_bidirectional_attention=True, **layers, **heads)
    for name, inputs, outputs in [("2_Dense", HIDDEN, 128), ("3_Dense", 128, HIDDEN)]:
        write_dense(folder / name / "model.safetensors", inputs, outputs, "linear.Identity", bias=False)
        add_module(folder, "Dense", name)
    add_module(folder, "Normalize", "4_Normalize")
    write_prompts(folder, "document")
    return Case(inputs=AWKWARD)


@trap
def gemma_causal_older_config(folder: Path) -> Case:
    """Scaling the rotation of the sliding layers too, or the scores by the heads' width."""
    write_embedder(folder, "Gemma3Text", ["lasttoken", "mean_tokens"])
    older = {"rope_theta": 400.0, "rope_local_base_freq": 30.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    update_json(folder / "config.json", without=["layer_types", "rope_parameters"], sliding_window_pattern=2, **older)
    return Case()
