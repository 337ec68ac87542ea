"""The encoder's ids against those of transformers, and its cache of the Hub against that of huggingface_hub."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cushare
import driver
from transformers_support import hf, st

hub = pytest.importorskip("huggingface_hub")

pytestmark = [
    pytest.mark.skipif(not driver.SIMULATED, reason="it is not run on a GPU machine: it downloads models"),
    pytest.mark.timeout(600),
]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CASED = "google-bert/bert-base-cased"
ROBERTA = "FacebookAI/roberta-base"

SPACES = [
    " ",
    " ",
    " ",
    " ",
    "  ",
    "\n",
    "\t",
    "\r\n",
    "\xa0",
    "\u200b",
    "\0",
    "\v",
    "\x1c",
    "\x85",
    "\u2028",
    "\u3000",
]
SCRIPTS = [
    "\u0301",
    "é",
    "İ",
    "ß",
    "ΟΔΟΣ",
    "港口",
    "한국어",
    "مرحبا",
    "नमस्ते",
    "🍵",
    "👩\u200d👧",
    "ﬁ",
    "\uff54",
    "▁",
    "\ufffd",
]
WORDS = ["Hello", "ferry", "Tea-Time", "unaffordably", "'s", "'LL", "##", ".......", "0000000", "aaaaa", "a" * 101, "—"]
SPECIAL = ["[MASK]", "[mask]", "[SEP]", "<mask>", "<s>", "</s>", "<s>NOTUSED", "[", "<", "<new>", "<NEW>"]


def awkward_texts():
    generator = random.Random(0)
    parts = SPACES + SCRIPTS + WORDS + SPECIAL
    return ["".join(generator.choices(parts, k=generator.randrange(12))) for _ in range(1500)]


def copy_tokenizer(name, folder, *, without=(), files=None, **settings):
    """A published tokenizer, with files removed or added, and with changes to tokenizer_config.json."""
    patterns = ["config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt"]
    snapshot = Path(hub.snapshot_download(name, allow_patterns=patterns))
    for pattern in patterns:
        for path in snapshot.glob(pattern):
            if path.name not in without:
                shutil.copyfile(path, folder / path.name)
    for file, content in (files or {}).items():
        (folder / file).write_text(json.dumps(content))
    config = folder / "tokenizer_config.json"
    if settings:
        config.write_text(json.dumps(json.loads(config.read_bytes()) | settings))


def assert_same_ids(folder):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    sizes = {"hidden_size": 32, "num_attention_heads": 1, "num_hidden_layers": 1, "intermediate_size": 32}
    config = hf.AutoConfig.from_pretrained(folder, vocab_size=len(tokenizer), **sizes)
    hf.AutoModel.from_config(config).save_pretrained(folder)
    texts = awkward_texts()
    with cushare.Encoder(str(folder)) as encoder:
        for text, expected in zip(texts, tokenizer(texts)["input_ids"], strict=True):
            assert list(encoder.tokenize(text)) == expected, ascii(text)


@pytest.mark.parametrize("name", [MINILM, MPNET, MULTILINGUAL, CASED, ROBERTA])
def test_published_tokenizers_give_the_same_ids(name, tmp_path):
    copy_tokenizer(name, tmp_path)
    assert_same_ids(tmp_path)


ADDED = {
    "40000": {"content": "tea-time", "normalized": True},
    "40001": {"content": "<new>", "special": True, "lstrip": True, "rstrip": True},
    "40002": {"content": "Hello", "single_word": True, "normalized": False},
}
OLDER_FILES = {
    "added_tokens.json": {"<new>": 60001, "Tea-Time": 60000},
    "special_tokens_map.json": {
        "mask_token": {"content": "<mask>", "lstrip": True, "normalized": True},
        "additional_special_tokens": ["<new>", "<NEW>"],
    },
}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
# The multilingual model has XLM-R's vocabulary, under the generic class.
XLM_R = {"tokenizer_class": "XLMRobertaTokenizer"}
VARIANTS = {
    "accents kept": (MINILM, {"strip_accents": False, "tokenize_chinese_chars": False}),
    "accents stripped": (CASED, {"strip_accents": True, "tokenizer_class": "ElectraTokenizer"}),
    "special tokens split": (MINILM, {"split_special_tokens": True}),
    "no settings": (CASED, {"without": ["tokenizer_config.json", "tokenizer.json"]}),
    "added tokens": (MINILM, {"added_tokens_decoder": ADDED}),
    "extra tokens": (CASED, {"extra_special_tokens": {"new_token": "<new>"}, "other_token": "<NEW>"}),
    "older WordPiece files": (MINILM, {"without": ["tokenizer.json"], "files": OLDER_FILES}),
    "older byte-pair files": (ROBERTA, {"without": ["tokenizer.json"], "files": OLDER_FILES}),
    "MPNet's vocab.txt": (MPNET, {"without": ["tokenizer.json", "special_tokens_map.json"]}),
    "prefix space": (ROBERTA, {"add_prefix_space": True, "added_tokens_decoder": ADDED}),
    "XLM-R": (MULTILINGUAL, XLM_R),
    "no prefix space": (MULTILINGUAL, XLM_R | {"add_prefix_space": False}),
    "CamemBERT": (MULTILINGUAL, {"tokenizer_class": "CamembertTokenizer", "added_tokens_decoder": ADDED}),
    "generic WordPiece": (CASED, GENERIC | {"added_tokens_decoder": ADDED, "do_lower_case": True}),
    "generic byte pairs": (ROBERTA, GENERIC | {"add_prefix_space": True}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_tokenizers_settings_are_followed_as_transformers_follows_them(variant, tmp_path):
    name, changes = VARIANTS[variant]
    copy_tokenizer(name, tmp_path, **changes)
    assert_same_ids(tmp_path)


def test_the_cache_is_shared_with_pythons_library_in_both_directions(tmp_path):
    ours = f"import cushare; print(*cushare.Encoder({MINILM!r}).embed('tea'))"
    theirs = (
        f"import sentence_transformers as st; print(*st.SentenceTransformer({MINILM!r}, device='cpu').encode('tea'))"
    )

    def embed(program, **variables):
        command = [sys.executable, "-c", program]
        done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True)
        return [float(value) for value in done.stdout.split()]

    expected = pytest.approx(st.SentenceTransformer(MINILM, device="cpu").encode("tea").tolist(), abs=1e-4)
    assert embed(ours, HF_HUB_OFFLINE="1") == expected
    assert embed(ours, HF_HUB_CACHE=str(tmp_path)) == expected
    assert embed(theirs, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1") == expected
    assert hub.scan_cache_dir(tmp_path).warnings == []
    assert not [*tmp_path.rglob("*.bin"), *tmp_path.rglob("*.onnx")]
