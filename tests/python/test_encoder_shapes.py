"""Each newer family at its real shape, with random weights, against its library in float32 on the same GPU.

CUSHARE_TEST_LAYERS lowers the count of layers. The simulator gets one layer and shorter texts, to try the test itself.
"""

import importlib
import os

import numpy as np
import pytest

import cushare
import driver
from encoder_answers import assert_aligned
from support import ROOT

torch = pytest.importorskip("torch")
st = pytest.importorskip("sentence_transformers")

pytestmark = [pytest.mark.timeout(300), pytest.mark.usefixtures("context_preserved")]

DEVICE, LONGEST, MOST_LAYERS = ("cpu", 150, 1) if driver.SIMULATED else ("cuda", 8192, 100)
BASE = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
QWEN_HEADS = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 1e6}
GEMMA_HEADS = {"num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 256, "query_pre_attn_scalar": 256}
GEMMA_MASK = {"sliding_window": 512, "use_bidirectional_attention": True}
# The family, its pooling, its layers and its other settings.
SHAPES = {
    "modernbert-base": ("ModernBert", "cls_token", 22, BASE | {"intermediate_size": 1152, "local_attention": 128}),
    "nomic-embed-text": ("NomicBert", "mean_tokens", 12, BASE),
    "gte-base": ("NomicBert", "cls_token", 12, BASE | {"hidden_act": "gelu"}),
    "qwen3-0.6b": ("Qwen3", "lasttoken", 28, {"hidden_size": 1024, "intermediate_size": 3072, **QWEN_HEADS}),
    "embeddinggemma": ("Gemma3Text", "mean_tokens", 24, BASE | {"intermediate_size": 1152} | GEMMA_HEADS | GEMMA_MASK),
}
FACTORS = {
    # Gemma adds 1 to these, and trained ones do not double every row.
    "embeddinggemma": {"norm.weight": 0.1},
    # Random products have a gain of 1.2. The last test keeps it.
    "nomic-embed-text": {"proj.weight": 1 / 1.2},
}


def write_shape(name, folder, monkeypatch, factors):
    """Writes the model with some weights scaled, and returns texts and the library's vectors for them."""
    monkeypatch.syspath_prepend(ROOT / "tests/models")
    parts, rotary = (importlib.import_module(f"folders.{module}") for module in ("parts", "rotary"))
    family, pooling, layers, settings = SHAPES[name]
    layers = min(layers, int(os.environ.get("CUSHARE_TEST_LAYERS", MOST_LAYERS)))
    torch.manual_seed(0)
    with torch.device(DEVICE):
        parts.write_embedder(
            folder, family, [pooling], num_hidden_layers=layers, max_position_embeddings=LONGEST, **settings
        )
    parts.update_json(folder / "sentence_bert_config.json", max_seq_length=LONGEST)
    parts.scale_weights(folder, factors)

    case = parts.Case()
    if name == "gte-base":
        own = {"architectures": ["NewModel"], "type_vocab_size": 0, "pack_qkv": True, "rope_theta": 500_000}
        own["rope_scaling"] = {"type": "ntk", "factor": 2.0}
        case = rotary.as_gte(folder, case, lambda exponents: 1 / 1e6**exponents / 2 ** (2 / 64), **own)
    library = st.SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
    case.adapt(library[0].auto_model)
    case.publish()
    words = np.random.default_rng(0).choice(parts.CORPUS.split(), LONGEST)
    texts = [*parts.TEXTS, " ".join(words)]
    return texts, library.encode(texts, batch_size=1, device=DEVICE)


def assert_within_bound(encoder, texts, expected, least_cosine):
    assert len(encoder.tokenize(texts[-1])) >= encoder.max_tokens == LONGEST
    assert_aligned(encoder.embed(texts), expected, least_cosine)
    assert_aligned(np.stack([encoder.embed(text) for text in texts]), expected, least_cosine)


@pytest.mark.parametrize("name", SHAPES)
def test_a_real_shape_is_within_the_bound_in_half_precision_by_default(name, tmp_path, monkeypatch):
    texts, expected = write_shape(name, tmp_path, monkeypatch, FACTORS.get(name, {}))
    precision, least_cosine = ("bfloat16", 0.999) if name == "embeddinggemma" else ("float16", 0.9999)
    with cushare.Encoder(tmp_path, truncate=True) as encoder:
        assert encoder.precision == ("float32" if driver.SIMULATED else precision)
        assert_within_bound(encoder, texts, expected, least_cosine)


@pytest.mark.gpu
def test_nomic_is_within_the_bound_with_weights_that_magnify_rounding(tmp_path, monkeypatch):
    """They use half of the bound, which is all that the check at loading allows, so the default may be float32."""
    texts, expected = write_shape("nomic-embed-text", tmp_path, monkeypatch, {})
    for precision in (None, "float16"):
        with cushare.Encoder(tmp_path, truncate=True, precision=precision) as encoder:
            assert_within_bound(encoder, texts, expected, 0.9999)
