"""Traps in tokenizers and limits."""

from pathlib import Path

from tokenizers import Tokenizer

from folders.parts import (
    CASED,
    SPACED,
    UNICODE,
    Case,
    trap,
    update_json,
    write_embedder,
    write_network,
    write_unigram,
    write_wordpiece,
)

# Case, whitespace and the tokenizer's files


@trap
def lower_case_in_module(folder: Path) -> Case:
    """Ignoring `do_lower_case` in sentence_bert_config.json over a cased tokenizer, or stripping accents for it."""
    write_embedder(folder)
    write_wordpiece(folder, lower=False)
    update_json(folder / "sentence_bert_config.json", do_lower_case=True)
    return Case(inputs=CASED)


@trap
def lower_case_in_tokenizer(folder: Path) -> Case:
    """Letting a false `do_lower_case` in sentence_bert_config.json switch off the tokenizer's own lower-casing."""
    write_embedder(folder)
    return Case(inputs=CASED)


@trap
def tokenizer_config_wins(folder: Path) -> Case:
    """Trusting a tokenizer.json that lower-cases, when tokenizer_config.json says that the model is cased."""
    write_embedder(folder)
    update_json(folder / "tokenizer_config.json", do_lower_case=False)
    return Case(inputs=CASED)


@trap
def prefix_space(folder: Path) -> Case:
    """Ignoring `add_prefix_space` in tokenizer_config.json, which overrides tokenizer.json."""
    write_embedder(folder, "Roberta")
    update_json(folder / "tokenizer_config.json", add_prefix_space=True)
    return Case()


@trap
def unicode_text(folder: Path) -> Case:
    """Mishandling accents, Chinese characters, control characters, emoji or a word of over 100 letters."""
    write_embedder(folder)
    return Case(inputs=UNICODE)


@trap
def whitespace_byte_pairs(folder: Path) -> Case:
    """Treating outer whitespace differently from the library, or refusing a blank or empty text."""
    write_embedder(folder, "Roberta")
    return Case(inputs=SPACED)


@trap
def whitespace_unigram(folder: Path) -> Case:
    """Making a token of trailing whitespace, as this tokenizer.json does and the library's XLM-R tokenizer does not."""
    write_embedder(folder, "XLMRoberta", ["cls_token"])
    write_unigram(folder, splits_on_whitespace=False)
    return Case(inputs=SPACED)


@trap
def vocab_txt_only(folder: Path) -> Case:
    """Needing a tokenizer.json, when an older BERT has only vocab.txt."""
    write_embedder(folder)
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    return Case()


@trap
def merges_txt_only(folder: Path) -> Case:
    """Needing a tokenizer.json, when an older RoBERTa has only vocab.json and merges.txt."""
    write_embedder(folder, "Roberta")
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    return Case()


# Limits


@trap
def limit_in_module(folder: Path) -> Case:
    """Cutting at the tokenizer's limit, when `max_seq_length` is larger and wins."""
    write_embedder(folder)
    update_json(folder / "sentence_bert_config.json", max_seq_length=40)
    update_json(folder / "tokenizer_config.json", model_max_length=24)
    return Case()


@trap
def limit_in_tokenizer(folder: Path) -> Case:
    """Failing on a null `max_seq_length`, or taking the tokenizer's `max_length` for its `model_max_length`."""
    write_embedder(folder)
    update_json(folder / "sentence_bert_config.json", max_seq_length=None)
    update_json(folder / "tokenizer_config.json", model_max_length=40, max_length=12)
    return Case()


@trap
def baked_in_padding(folder: Path) -> Case:
    """Obeying the fixed padding and truncation that tokenizer.json was saved with."""
    write_embedder(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(length=16)
    tokenizer.enable_truncation(16)
    tokenizer.save(str(folder / "tokenizer.json"))
    return Case()


@trap
def limit_in_positions(folder: Path) -> Case:
    """Failing on a tokenizer with no limit, which it writes as 10 to the power of 30."""
    write_network(folder, max_position_embeddings=48)
    update_json(folder / "tokenizer_config.json", model_max_length=int(1e30))
    return Case()
