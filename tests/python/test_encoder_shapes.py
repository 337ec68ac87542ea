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


@pytest.mark.parametrize("name", SHAPES)
def test_a_real_shape_is_within_the_bound_by_default(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/models")
    parts, rotary = (importlib.import_module(f"folders.{module}") for module in ("parts", "rotary"))
    family, pooling, layers, settings = SHAPES[name]
    layers = min(layers, int(os.environ.get("CUSHARE_TEST_LAYERS", MOST_LAYERS)))
    torch.manual_seed(0)
    with torch.device(DEVICE):
        parts.write_embedder(
            tmp_path, family, [pooling], num_hidden_layers=layers, max_position_embeddings=LONGEST, **settings
        )
    parts.update_json(tmp_path / "sentence_bert_config.json", max_seq_length=LONGEST)
    if name == "embeddinggemma":
        # Gemma adds 1 to these, and trained ones do not double every row.
        parts.scale_weights(tmp_path, {"norm.weight": 0.1})

    case = parts.Case()
    if name == "gte-base":
        own = {"architectures": ["NewModel"], "type_vocab_size": 0, "pack_qkv": True, "rope_theta": 500_000}
        own["rope_scaling"] = {"type": "ntk", "factor": 2.0}
        case = rotary.as_gte(tmp_path, case, lambda exponents: 1 / 1e6**exponents / 2 ** (2 / 64), **own)
    library = st.SentenceTransformer(str(tmp_path), device="cpu", model_kwargs={"dtype": torch.float32})
    case.adapt(library[0].auto_model)
    case.publish()
    words = np.random.default_rng(0).choice(parts.CORPUS.split(), LONGEST)
    texts = [*parts.TEXTS, " ".join(words)]
    expected = library.encode(texts, batch_size=1, device=DEVICE)

    with cushare.Encoder(tmp_path, truncate=True) as encoder:
        assert len(encoder.tokenize(texts[-1])) >= encoder.max_tokens == LONGEST
        precision, least_cosine = ("bfloat16", 0.999) if name == "embeddinggemma" else ("float16", 0.9999)
        assert encoder.precision == ("float32" if driver.SIMULATED else precision)
        assert_aligned(encoder.embed(texts), expected, least_cosine)
        assert_aligned(np.stack([encoder.embed(text) for text in texts]), expected, least_cosine)
