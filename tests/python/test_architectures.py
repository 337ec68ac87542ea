"""Unchanged architectures with random weights give the same answers with graphs as without, from 8 threads.

Run it with `-s` to see which are captured. docs/pytorch.md lists them.
"""

import importlib
import threading

import numpy as np
import pytest

from cushare import ArraySpec
from support import on_threads

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

THREADS = 8
TEXT = {"vocab_size": 100, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}
DECODER = {**TEXT, "num_key_value_heads": 1, "head_dim": 32}
SPECIAL_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
IMAGE = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64, "patch_size": 16}
TEXT_MODELS = {
    "bert": TEXT,
    "roberta": TEXT,
    "distilbert": {"vocab_size": 100, "dim": 64, "n_layers": 2, "n_heads": 2, "hidden_dim": 96},
    "modernbert": {**TEXT, **SPECIAL_IDS, "cls_token_id": 1, "sep_token_id": 2},
    "mpnet": TEXT,
    "deberta-v2": {**TEXT, "relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    "gpt2": {"vocab_size": 100, "n_embd": 64, "n_layer": 2, "n_head": 2, **SPECIAL_IDS},
    "llama": DECODER,
    "qwen3": DECODER,
}
IMAGE_MODELS = {"vit": {**IMAGE, "intermediate_size": 96}, "dinov2": IMAGE}
TORCHVISION = ["resnet18", "mobilenet_v3_small", "efficientnet_b0", "convnext_tiny", "swin_t"]
NAMES = [*TEXT_MODELS, *IMAGE_MODELS, *TORCHVISION]
# Those that copy from the host, or read a value there, on each call.
MAY_RUN_DIRECTLY = {"mpnet", "deberta-v2", "swin_t"}


def build(name):
    """The model, its declared inputs, and 8 requests of two shapes."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    if name in TORCHVISION:
        model = pytest.importorskip("torchvision").models.get_model(name, num_classes=10)
    else:
        model = hf.AutoModel.from_config(hf.AutoConfig.for_model(name, **{**TEXT_MODELS, **IMAGE_MODELS}[name]))

    if name in TEXT_MODELS:
        # GPT-2 takes the mask as its third parameter, so these must go by name.
        inputs = [ArraySpec(each, np.int64, [1, "tokens"]) for each in ("input_ids", "attention_mask")]
        masks = [np.arange(length)[None] < length - hidden for length in (9, 40) for hidden in range(4)]
        requests = [(random.integers(3, 100, mask.shape), mask.astype(np.int64)) for mask in masks]
        return model.eval(), inputs, requests

    requests = [(random.standard_normal((batch, 3, 64, 64), np.float32),) for batch in (1, 2) for _ in range(4)]
    if name in TORCHVISION:
        # With their initial statistics, batch norms let the signal die away, and every answer would be the same.
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            model(torch.randn(8, 3, 64, 64))
    return model.eval(), [ArraySpec("images", np.float32, ["batch", 3, 64, 64])], requests


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def agree(actual, expected):
    pairs = zip(as_tuple(actual), as_tuple(expected), strict=True)
    return all(np.abs(one - other).max() <= 5e-3 * np.abs(other).max() for one, other in pairs)


@pytest.fixture
def serve(ctx):
    # PyTorch leaves a context current on any thread that uses it.
    with ctx:
        yield importlib.import_module("cushare.torch").pipeline


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_graphs_change_no_answer(serve, name):
    model, inputs, requests = build(name)
    model.cuda()
    with serve(model, inputs=inputs, lanes=1, graphs=False) as direct:
        expected = [direct.run(request) for request in requests]
    between_rounds = threading.Barrier(THREADS)

    def caller(first):
        try:
            for round_number in range(4):
                for step in range(len(requests)):
                    index = (first + step) % len(requests)
                    assert agree(pipeline.run(requests[index]), expected[index]), f"round {round_number}"
                    if step == first and round_number % 2:
                        torch.cuda.empty_cache()
                between_rounds.wait()
        except threading.BrokenBarrierError:
            pass
        except BaseException:
            between_rounds.abort()
            raise

    with serve(model, inputs=inputs, lanes=2) as pipeline:
        on_threads(THREADS, caller)
        stats = pipeline.stats()
    outcome = "captured" if stats.graphs else f"runs directly: {stats.last_capture_failure}"
    print(f"\n{name}: {stats.graph_hits} replays, {stats.graph_misses} direct runs, {outcome}"[:300])
    assert stats.graph_hits > 0 or name in MAY_RUN_DIRECTLY


@pytest.mark.simulator
@pytest.mark.parametrize("name", NAMES)
def test_each_is_called_by_name_writes_no_weight_and_tells_its_requests_apart(name):
    model, inputs, requests = build(name)
    caller = importlib.import_module("cushare._torch.arguments").Caller(model, [spec.name for spec in inputs])
    flatten = importlib.import_module("cushare._torch.results").flatten
    operands = importlib.import_module("cushare._torch.operands")
    recorder = operands.OperandRecorder("cpu")

    def answer(request):
        with torch.no_grad():
            return tuple(
                result.numpy() for result in flatten(caller([*map(torch.from_numpy, request)], None, None), [])
            )

    with recorder.recording():
        recorded = answer(requests[0])
    assert agree(recorded, answer(requests[0])) and not agree(recorded, answer(requests[1]))
    weights = {tensor.untyped_storage().data_ptr() for tensor in operands.weights_of(model)}
    used = [operand for operand in recorder.operands() if operand.address in weights]
    assert used and not any(operand.is_written for operand in used)
