"""Small random Hugging Face models. A test file that imports this is skipped where their libraries are missing."""

import importlib
import string

import numpy as np
import pytest

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
st = pytest.importorskip("sentence_transformers")
served = importlib.import_module("cushare.transformers")

hf.logging.disable_progress_bar()

LETTERS = [prefix + letter for letter in string.ascii_lowercase for prefix in ("", "##")]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS]
VOCABULARY = 100
WIDTH = 64
LIMIT = 200
# Larger weights than usual make attention sharp, so that a wrong mask shows.
COMMON = {"vocab_size": VOCABULARY, "initializer_range": 0.1, "max_position_embeddings": LIMIT}
SIZES = {**COMMON, "hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}
AFTER_PADDING = {**SIZES, "max_position_embeddings": LIMIT + 2}
SPECIAL_IDS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3}
QWEN = {**SIZES, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
CONFIGS = {
    "bert": {**SIZES},
    "roberta": {**AFTER_PADDING, "type_vocab_size": 1},
    "xlm-roberta": {**AFTER_PADDING, "type_vocab_size": 1},
    "distilbert": {**COMMON, "dim": WIDTH, "n_layers": 2, "n_heads": 2, "hidden_dim": 96},
    "modernbert": {**SIZES, **SPECIAL_IDS},
    "qwen3": {**QWEN, "use_sliding_window": True, "sliding_window": 80, "max_window_layers": 1, "pad_token_id": 0},
    "electra": {**SIZES, "embedding_size": 32},
    "xlnet": {"vocab_size": VOCABULARY, "initializer_range": 0.1, "d_model": WIDTH, "n_layer": 2, "n_head": 2},
    "mpnet": {**AFTER_PADDING},
    "deberta-v2": {**SIZES, "pooler_hidden_size": WIDTH, "relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
}
PACKED_FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert", "qwen3"]


def random_model(family="bert", kind=hf.AutoModel, **settings):
    torch.manual_seed(0)
    return kind.from_config(hf.AutoConfig.for_model(family, **{**CONFIGS[family], **settings})).eval()


def save_with_tokenizer(model, folder, **settings):
    model.save_pretrained(folder)
    hf.BertTokenizer({word: index for index, word in enumerate(WORDS)}, **settings).save_pretrained(folder)
    return folder


def random_ids(*lengths, seed=0):
    """Texts that use neither the first five ids nor the last."""
    random = np.random.default_rng(seed)
    return [random.integers(5, VOCABULARY - 1, length, np.int32) for length in lengths]


def alone(model, ids, types=None):
    """The model's own output for one text."""
    batch = {"input_ids": ids} if types is None else {"input_ids": ids, "token_type_ids": types}
    with torch.no_grad():
        return model(**{name: torch.from_numpy(array)[None].long() for name, array in batch.items()})


def mean_alone(model, ids):
    return alone(model, ids).last_hidden_state[0].mean(0).numpy()


def encode(tokenizer, texts):
    return [np.array(encoding.ids, np.int32) for encoding in tokenizer.encode_batch(texts)]


def encode_with_types(tokenizer, texts):
    encodings = tokenizer.encode_batch(texts)
    return [(np.array(encoding.ids, np.int32), np.array(encoding.type_ids, np.int32)) for encoding in encodings]


def close(results, expected, tolerance=1e-4):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (np.float32, np.shape(wanted))
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance, equal_nan=False)
