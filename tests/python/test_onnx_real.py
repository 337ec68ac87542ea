"""`Pipeline.from_onnx` with real models, which it downloads, against ONNX Runtime or their own libraries."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest

import cushare
import driver
from onnx_support import read_examples
from support import logged, python, samples, warning_about
from transformers_support import close, hf, torch

onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = [
    pytest.mark.skipif(not driver.SIMULATED, reason="it is not run on a GPU machine: it downloads models"),
    pytest.mark.timeout(600),
]


@pytest.fixture
def models():
    if "CUSHARE_TEST_MODELS" not in os.environ:
        pytest.skip("ci/test-examples makes the test models")
    return Path(os.environ["CUSHARE_TEST_MODELS"])


def run_directly(path, requests):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return [session.run(None, request)[0] for request in requests]


@pytest.mark.parametrize("options", [{}, {"max_packed_requests": 4, "max_sizes": {"batch_size": 1}}])
def test_real_models(ctx, models, caplog, options):
    """MiniLM's published file equals ONNX Runtime and sentence-transformers."""
    texts, vectors = read_examples(models / "expected.txt")
    batches = [ids[None].astype(np.int64) for ids in texts]
    requests = [{"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0} for ids in batches]
    path = models / "xenova-minilm.onnx"
    with cushare.Pipeline.from_onnx(ctx, path, lanes=2, **options) as pipeline:
        states = pipeline.run_many(requests)
        # Two neighbouring texts have the same length.
        assert (pipeline.metrics().packs < len(requests)) == bool(options)
        with pytest.raises(cushare.InvalidArgumentError, match="`input_ids`"):
            pipeline.run({**requests[0], "input_ids": batches[0] * 0 + 30522})
    close(states, run_directly(path, requests), tolerance=2e-5)
    means = [state[0].mean(0) for state in states]
    close([mean / np.linalg.norm(mean) for mean in means], vectors, tolerance=1e-5)
    assert logged(caplog) == []


def export(model, example, path, axes):
    torch.onnx.export(model.eval(), (example,), path, output_names=["logits"], dynamic_shapes=[axes], verbose=False)
    return path


@pytest.mark.filterwarnings("ignore")
def test_an_image_classifier_with_external_data_is_batched(ctx, tmp_path, caplog):
    model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    path = export(model, torch.zeros(2, 3, 224, 224), tmp_path / "resnet.onnx", {0: "batch"})
    assert path.with_name("resnet.onnx.data").exists()
    images = [np.random.default_rng(count).standard_normal((count, 3, 224, 224), np.float32) for count in (1, 2, 1)]
    with cushare.Pipeline.from_onnx(ctx, path, lanes=1, max_packed_requests=4, max_sizes={"batch": 2}) as pipeline:
        scores = pipeline.run_many(images)
        assert pipeline.metrics().packs == 1
    close(scores, run_directly(path, [{"pixel_values": batch} for batch in images]), tolerance=1e-3)
    with torch.no_grad():
        close(scores[:1], [model(torch.from_numpy(images[0])).logits.numpy()], tolerance=1e-3)
    assert logged(caplog) == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_an_exported_roberta_packs_and_refuses_a_text_past_its_positions(ctx, tmp_path, dynamo):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
    config = hf.RobertaConfig(vocab_size=100, max_position_embeddings=20, **sizes)
    names, axes, path = ["input_ids", "attention_mask"], {0: "batch", 1: "tokens"}, tmp_path / "roberta.onnx"

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = hf.RobertaForSequenceClassification(config)

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask).logits

    def request(rows, tokens):
        ids = np.random.default_rng(rows).integers(3, 100, (rows, tokens))
        return {"input_ids": ids, "attention_mask": (ids > 20).astype(np.int64)}

    free = {"dynamic_shapes": [axes, axes]} if dynamo else {"dynamic_axes": dict.fromkeys(names, axes)}
    example = tuple(map(torch.from_numpy, request(2, 7).values()))
    torch.onnx.export(Logits().eval(), example, path, input_names=names, dynamo=dynamo, verbose=False, **free)
    requests = [request(rows, 18) for rows in (1, 3, 2)]
    with cushare.Pipeline.from_onnx(ctx, path, lanes=1, max_packed_requests=4) as pipeline:
        close(pipeline.run_many(requests), run_directly(path, requests), tolerance=1e-5)
        assert pipeline.metrics().packs == 1
        with pytest.raises(cushare.InvalidArgumentError, match="which has 20 entries"):
            pipeline.run(request(1, 19))


def test_a_speech_model_gives_audio_of_its_own_length_and_is_not_packed(ctx, caplog):
    download = importlib.import_module("huggingface_hub").hf_hub_download
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

    def request(phonemes, slowness):
        # The other two scales are of noise.
        scales = np.float32([0, slowness, 0])
        return {"input": np.int64([phonemes]), "input_lengths": np.int64([len(phonemes)]), "scales": scales}

    hello = [1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]
    requests = [request(hello, 1), request(hello, 1), request(hello, 2), request([1, 0, 14, 0, 2], 1)]
    with cushare.Pipeline.from_onnx(ctx, path, lanes=1, max_packed_requests=4) as pipeline:
        sounds = pipeline.run_many(requests)
    close(sounds, run_directly(path, requests), tolerance=1e-3)
    assert sounds[2].size > sounds[0].size and np.abs(sounds[0]).max() > 0.01
    assert "`scales`" in warning_about(caplog, "runs each request alone")


def test_the_guide_serves_the_published_file(tmp_path):
    (serving,) = [sample for sample in samples("docs/python.md") if sample.startswith("# Needs ONNX Runtime")]
    result = python("-c", serving, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
