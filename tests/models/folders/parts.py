"""What the folders are made of: texts, tokenizers, networks with random weights, and modules."""

import collections
import dataclasses
import itertools
import json
import string
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

Task = Literal["embed", "rerank", "classify", "classify_tokens"]
Pair = tuple[str, str]
Weights = dict[str, torch.Tensor]

HIDDEN = 64
POSITIONS = 64
VOCABULARY = 512

CORPUS = (
    "the night ferry leaves the north pier at nine and reaches the island before dawn . "
    "a baker sells warm bread , plum jam and tea to the crew . when does the last boat sail ? "
    "storms close the harbour in winter , so the cafe keeps a stove lit for those who wait . "
    "query : passage : find the answer to this question about a naive resume"
)
LONG = CORPUS.replace(" .", ".").replace(" ,", ",")
TEXTS = ("The night ferry leaves at nine.", "A baker sells Warm Bread.", "tea", "When does the last boat sail?", LONG)
CASED = ("THE NIGHT FERRY", "The Night Ferry", "the night ferry", "A Naïve Résumé")
SPACED = ("the ferry", " the ferry", "the ferry ", "the   ferry", "the ferry\n", "\tthe\r\nferry", " ", "\n\n", "")
UNICODE = (
    "caf\u00e9 cafe\u0301 CAF\u00c9",
    "\u6e2f\u53e3 the \u6e2fferry",
    "the\u00a0ferry\u200b sa\u00adil\x00s\ufffd",
    "tea \U0001f375 \u2014 \u201cjam\u201d",
    "\u0130sland \ufb01nd \uff54\uff45\uff41",
    "a" * 101 + " tea",
)
PAIRS = (
    ("When does the last boat sail?", "The night ferry leaves at nine."),
    ("The night ferry leaves at nine.", "When does the last boat sail?"),
    ("tea", "A baker sells warm bread, plum jam and tea."),
)
LONG_PAIRS = (("Who sells tea?", LONG), (LONG, "Who sells tea?"), (LONG, LONG[40:]), (LONG[:130], LONG))


@dataclasses.dataclass(frozen=True)
class Case:
    task: Task = "embed"
    inputs: Sequence[str] | Sequence[Pair] = TEXTS
    adapt: Callable[[Any], None] = lambda network: None
    """Changes the library's network before it answers, where the model's own code is not in the library."""
    publish: Callable[[], None] = lambda: None
    """Then rewrites the folder as such models are published."""


Trap = Callable[[Path], Case]
TRAPS: dict[str, Trap] = {}


def trap(function: Trap) -> Trap:
    TRAPS[function.__name__] = function
    return function


# Files


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def update_json(path: Path, *, without: Sequence[str] = (), **changes: object) -> None:
    settings = json.loads(path.read_bytes()) | changes
    write_json(path, {name: value for name, value in settings.items() if name not in without})


def save_weights(path: Path, weights: Weights) -> None:
    if path.suffix == ".bin":
        torch.save(weights, path)
    else:
        safetensors.torch.save_file(weights, path, metadata={"format": "pt"})


def take_weights(folder: Path) -> Weights:
    """Reads a folder's weights and removes their file."""
    path = folder / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    path.unlink()
    return dict(sorted(weights.items()))


def scale_weights(folder: Path, factors: Mapping[str, float]) -> None:
    """Multiplies each tensor whose name ends in one of the keys."""
    weights = take_weights(folder)
    for (name, tensor), (ending, factor) in itertools.product(weights.items(), factors.items()):
        if name.endswith(ending):
            tensor.mul_(factor)
    save_weights(folder / "model.safetensors", weights)


# Tokenizers


def wordpiece_vocabulary(first: Sequence[str]) -> dict[str, int]:
    words = sorted(set(CORPUS.split()))
    letters = string.ascii_letters + string.digits + "\u00e9\u00ef"
    pieces = [*first, *words, *map(str.capitalize, words), *letters, *string.punctuation, "\u6e2f", "\u53e3"]
    pieces += [f"##{letter}" for letter in letters]
    return {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}


def write_tokenizer(folder: Path, tokenizer: Tokenizer, kind: str, special: Mapping[str, str], **more: object) -> None:
    tokenizer.add_special_tokens(list(dict.fromkeys(special.values())))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": kind, "model_max_length": POSITIONS, **special, **more}
    write_json(folder / "tokenizer_config.json", settings)


def write_wordpiece(folder: Path, kind: str = "BertTokenizer", *, lower: bool = True) -> None:
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    tokenizer = Tokenizer(models.WordPiece(wordpiece_vocabulary(list(special.values())), unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lower)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.decoder = decoders.WordPiece()
    write_tokenizer(folder, tokenizer, kind, special, do_lower_case=lower)


FAIRSEQ_TOKENS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
FAIRSEQ_ROLES = {
    "bos_token": "<s>",
    "cls_token": "<s>",
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "sep_token": "</s>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
}


def write_mpnet_wordpiece(folder: Path) -> None:
    tokenizer = Tokenizer(models.WordPiece(wordpiece_vocabulary([*FAIRSEQ_TOKENS, "[UNK]"]), unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.decoder = decoders.WordPiece()
    write_tokenizer(folder, tokenizer, "MPNetTokenizer", FAIRSEQ_ROLES | {"unk_token": "[UNK]"}, do_lower_case=True)


def train_merges(count: int) -> list[Pair]:
    """Byte-pair merges for the corpus. The library's trainer breaks ties differently on each run."""
    words = [["\u0120", *word] for word in CORPUS.split()]
    merges: list[Pair] = []
    while len(merges) < count:
        left, right = collections.Counter(p for word in words for p in itertools.pairwise(word)).most_common(1)[0][0]
        merges.append((left, right))
        for word in words:
            for place in reversed(range(len(word) - 1)):
                if word[place : place + 2] == [left, right]:
                    word[place : place + 2] = [left + right]
    return merges


def write_byte_pairs(folder: Path) -> None:
    merges = train_merges(120)
    pieces = dict.fromkeys([*FAIRSEQ_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)])
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    write_tokenizer(folder, tokenizer, "RobertaTokenizer", FAIRSEQ_ROLES, add_prefix_space=False)


def write_unigram(folder: Path, *, splits_on_whitespace: bool = True) -> None:
    """XLM-R's tokenizer. Published files come in both forms, and in the second a trailing space is a token."""
    pieces = [(token, 0.0) for token in FAIRSEQ_TOKENS]
    pieces += [(f"\u2581{word}", -5.0) for word in ["", *sorted(set(CORPUS.split()))]]
    pieces += [(letter, -8.0) for letter in string.ascii_letters + string.punctuation]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=3))
    if splits_on_whitespace:
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    else:
        tokenizer.normalizer = normalizers.Replace(Regex(r"\s+"), " ")
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer.decoder = decoders.Metaspace()
    write_tokenizer(folder, tokenizer, "XLMRobertaTokenizer", FAIRSEQ_ROLES)


def write_camembert_unigram(folder: Path) -> None:
    write_unigram(folder)
    update_json(folder / "tokenizer_config.json", tokenizer_class="CamembertTokenizer")


def write_modernbert_byte_pairs(folder: Path) -> None:
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    merges = train_merges(120)
    pieces = dict.fromkeys([*special.values(), *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)])
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    write_tokenizer(folder, tokenizer, "PreTrainedTokenizerFast", special)


def write_qwen_byte_pairs(folder: Path, *, ends_texts: bool = True) -> None:
    """Its class replaces the steps that are saved here. Only the embedders end each text with a token."""
    merges = [*train_merges(120), ("y", "e"), ("ye", "s"), ("n", "o"), ("1", "2"), (".", "\u010a")]
    merges = list(dict.fromkeys(merges))
    pieces = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)])
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    steps = [processors.ByteLevel(trim_offsets=False)]
    if ends_texts:
        end = [("<|endoftext|>", len(pieces))]
        steps.append(processors.TemplateProcessing("$A <|endoftext|>", "$A $B <|endoftext|>", end))
    tokenizer.post_processor = processors.Sequence(steps)
    special = {"pad_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
    write_tokenizer(folder, tokenizer, "Qwen2Tokenizer", special, unk_token=None, add_bos_token=False)


def write_gemma_byte_pairs(folder: Path) -> None:
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk", "mask")}
    merges = [(left.replace("\u0120", "\u2581"), right) for left, right in train_merges(120)] + [("\u2581", "\u2581")]
    letters = "\u2581" + string.ascii_letters + string.punctuation
    pieces = [*special.values(), *(f"<0x{byte:02X}>" for byte in range(256)), *letters, *map("".join, merges)]
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<bos> $A <eos>", pair="<bos> $A <eos> <bos>:1 $B:1 <eos>:1", special_tokens=[("<bos>", 2), ("<eos>", 1)]
    )
    write_tokenizer(folder, tokenizer, "GemmaTokenizer", special, add_bos_token=True, add_eos_token=True)


# Networks

BERT_SIZES = {"hidden_size": HIDDEN, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
FAIRSEQ_SIZES = BERT_SIZES | {"max_position_embeddings": POSITIONS + 2, "layer_norm_eps": 1e-5}
MODERNBERT_IDS = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
DECODER_SIZES = BERT_SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
FAMILIES: dict[str, tuple[Mapping[str, object], Callable[[Path], None]]] = {
    "Bert": (BERT_SIZES, write_wordpiece),
    "DistilBert": (
        {"dim": HIDDEN, "n_layers": 2, "n_heads": 2, "hidden_dim": 128},
        lambda folder: write_wordpiece(folder, "DistilBertTokenizer"),
    ),
    "Roberta": (FAIRSEQ_SIZES | {"type_vocab_size": 1}, write_byte_pairs),
    "XLMRoberta": (FAIRSEQ_SIZES | {"type_vocab_size": 1}, write_unigram),
    "Camembert": (FAIRSEQ_SIZES | {"type_vocab_size": 1}, write_camembert_unigram),
    "Electra": (BERT_SIZES | {"embedding_size": 32}, write_wordpiece),
    "MPNet": (FAIRSEQ_SIZES, write_mpnet_wordpiece),
    "ModernBert": (
        BERT_SIZES | MODERNBERT_IDS | {"num_hidden_layers": 4, "local_attention": 8},
        write_modernbert_byte_pairs,
    ),
    "NomicBert": (BERT_SIZES, write_wordpiece),
    "Qwen3": (DECODER_SIZES, write_qwen_byte_pairs),
    "Gemma3Text": (DECODER_SIZES | {"sliding_window": 8, "query_pre_attn_scalar": 48}, write_gemma_byte_pairs),
}


def random_like(name: str, shape: Sequence[int]) -> torch.Tensor:
    """No bias is zero and no norm is the identity, so that leaving any tensor out changes the answer."""
    values = torch.randn(tuple(shape))
    if len(shape) == 1:
        return 1 + 0.2 * values if name.endswith("weight") else 0.2 * values
    is_table = any(part in name for part in ("embeddings.", "embed_tokens", "relative_attention_bias"))
    return values if is_table else values * 1.2 / shape[1] ** 0.5


def write_network(folder: Path, family: str = "Bert", head: str = "Model", **changes: object) -> None:
    """A plain transformers folder, with the family's usual tokenizer."""
    sizes, write_usual_tokenizer = FAMILIES[family]
    settings = {"vocab_size": VOCABULARY, "max_position_embeddings": POSITIONS, **sizes, **changes}
    config = getattr(transformers, f"{family}Config")(architectures=[family + head], dtype="float32", **settings)
    config.save_pretrained(folder)
    network = getattr(transformers, family + head)(config)
    weights = {name: random_like(name, tensor.shape) for name, tensor in network.named_parameters()}
    save_weights(folder / "model.safetensors", weights)
    write_usual_tokenizer(folder)


def write_classifier(folder: Path, family: str = "Bert", labels: Sequence[str] = ("LABEL_0",), **changes: Any) -> None:
    write_network(folder, family, "ForSequenceClassification", id2label=dict(enumerate(labels)), **changes)


# The modules of sentence-transformers, in the format that most published models have

POOLING_FLAGS = ("mean_tokens", "max_tokens", "cls_token", "lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens")


def add_module(folder: Path, kind: str, path: str) -> None:
    listing = folder / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    index = len(modules)
    module = {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
    write_json(listing, [*modules, module])


def add_pooling(folder: Path, modes: Sequence[str] = ("mean_tokens",), width: int = HIDDEN) -> None:
    flags = {f"pooling_mode_{flag}": flag in modes for flag in POOLING_FLAGS}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": width, **flags})
    add_module(folder, "Pooling", "1_Pooling")


def write_dense(path: Path, inputs: int, outputs: int, activation: str, *, bias: bool = True) -> None:
    """`path` is that of the weights."""
    settings = {"in_features": inputs, "out_features": outputs, "bias": bias}
    write_json(path.parent / "config.json", settings | {"activation_function": f"torch.nn.modules.{activation}"})
    shapes = {"linear.weight": [outputs, inputs]} | ({"linear.bias": [outputs]} if bias else {})
    save_weights(path, {name: random_like(name, shape) for name, shape in shapes.items()})


def write_embedder(folder: Path, family: str = "Bert", modes: Sequence[str] = ("mean_tokens",), **changes: Any) -> None:
    write_network(folder, family, **changes)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": POSITIONS, "do_lower_case": False})
    add_module(folder, "Transformer", "")
    add_pooling(folder, modes, changes.get("hidden_size", HIDDEN))


def write_prompts(folder: Path, default: str | None) -> None:
    prompts = {"query": "find the answer to this question: ", "document": "passage: "}
    write_json(folder / "config_sentence_transformers.json", {"prompts": prompts, "default_prompt_name": default})
