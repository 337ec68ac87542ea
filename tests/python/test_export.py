"""`python -m cushare export` with small random models, against those models run directly."""

import errno
import importlib
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import cushare
from onnx_support import onnx
from support import python
from test_transformers_folders import FLAGS, TEXTS, hub_folder
from transformers_support import (
    AFTER_PADDING,
    CONFIGS,
    LIMIT,
    VOCABULARY,
    WIDTH,
    alone,
    close,
    encode,
    hf,
    random_ids,
    served,
    st,
    torch,
)

command = importlib.import_module("cushare._export.command")
families = importlib.import_module("cushare._export.families")

pytestmark = pytest.mark.simulator
LENGTHS = (7, 1, 7, LIMIT, 30)


def model_with_biases(family="bert", kind=hf.AutoModel, **settings):
    """Biases start as zeros and norms as ones, which would hide any that the file left out."""
    torch.manual_seed(0)
    sizes = {"camembert": AFTER_PADDING, **CONFIGS}[family]
    model = kind.from_config(hf.AutoConfig.for_model(family, **{**sizes, **settings})).eval().requires_grad_(False)
    for weights in model.parameters():
        if weights.ndim == 1:
            weights.add_(torch.randn_like(weights) * 0.2)
    return model


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/model.onnx"


@pytest.fixture
def folder(tmp_path):
    model_with_biases().save_pretrained(tmp_path / "bert")
    return tmp_path / "bert"


@pytest.fixture
def export(ctx, tmp_path, out):
    def export_and_load(model, **options):
        if isinstance(model, torch.nn.Module):
            model.save_pretrained(tmp_path / "saved")
            model = tmp_path / "saved"
        command.export(str(model), out, **options)
        return cushare.Pipeline.from_onnx(ctx, out, lanes=1)

    return export_and_load


TASKS = {
    "embedding": (hf.AutoModel, lambda output: output.last_hidden_state[0].mean(0)),
    "text classes": (hf.AutoModelForSequenceClassification, lambda output: output.logits[0]),
    "token classes": (hf.AutoModelForTokenClassification, lambda output: output.logits[0]),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", families.FAMILIES)
def test_each_family_and_task_gives_the_models_own_answers_in_one_pack(export, family, task):
    kind, answer = TASKS[task]
    model = model_with_biases(family, kind, num_labels=3)
    requests = [(ids,) for ids in random_ids(*LENGTHS)]
    # RoBERTa's padding token, which takes no position.
    requests[0][0][2] = 1
    if getattr(model.config, "type_vocab_size", 1) > 1:
        requests = [(ids, ids % 2) for (ids,) in requests]
    with export(model) as pipeline:
        results = pipeline.run_many(requests)
        assert (pipeline.metrics().packs, pipeline.max_sizes) == (1, {"tokens": LIMIT})
    close(results, [answer(alone(model, *request)).numpy() for request in requests])


@pytest.mark.parametrize(
    "settings",
    [{"hidden_act": name} for name in ("gelu_new", "relu", "silu")] + [{"hidden_size": 36, "num_attention_heads": 3}],
    ids=str,
)
def test_other_activations_and_head_sizes(export, settings):
    model = model_with_biases(**settings)
    requests = random_ids(*LENGTHS)
    with export(model) as pipeline:
        close(pipeline.run_many(requests), [alone(model, ids).last_hidden_state[0].mean(0).numpy() for ids in requests])


@pytest.mark.parametrize(("modes", "dense"), [((mode,), False) for mode in FLAGS] + [(("cls", "max", "mean"), True)])
def test_a_folders_pooling_and_steps_are_inside_the_file(export, tmp_path, modes, dense):
    folder = tmp_path / "hub"
    hub_folder(folder, modes, dense=dense)
    with export(folder) as pipeline:
        assert pipeline.max_sizes == {"tokens": 40}
        vectors = pipeline.run_many(encode(served.tokenizer(folder, truncate=True), TEXTS))
    close(vectors, st.SentenceTransformer(str(folder), device="cpu").encode(TEXTS))


@pytest.mark.parametrize("pooling", ["mean", "max", "cls"])
def test_one_requests_nan_reaches_no_other(ctx, folder, out, pooling):
    command.export(str(folder), out, pooling=[pooling])
    # The exporter would refuse such a word, so it is put into the file afterwards.
    written = onnx.load(out)
    (words,) = [each for each in written.graph.initializer if list(each.dims) == [VOCABULARY, WIDTH]]
    table = onnx.numpy_helper.to_array(words).copy()
    table[VOCABULARY - 1] = np.nan
    words.raw_data = table.tobytes()
    onnx.save(written, out)

    requests = random_ids(5, 9, 3)
    with cushare.Pipeline.from_onnx(ctx, out, lanes=1) as pipeline:
        before = pipeline.run_many(requests)
        requests[1][4] = VOCABULARY - 1
        after = pipeline.run_many(requests)
    assert not np.isfinite(after[1]).any()
    close(after[::2], before[::2], tolerance=0)


def test_the_command_shows_progress_and_follows_its_options(ctx, folder, out):
    options = ["--dtype", "float16", "--pooling", "cls,mean", "--normalize", "--max-tokens", "50"]
    result = python("-m", "cushare", "export", folder, out, *options, CUSHARE_DRIVER="")
    assert result.returncode == 0, result.stderr
    assert all(f"[{step}/3]" in result.stderr for step in (1, 2, 3)) and "width 128" in result.stdout
    assert os.listdir(out.parent) == [out.name]

    written = onnx.load(out)
    assert {entry.key: entry.value for entry in written.metadata_props} == {
        "cushare.format_version": "1",
        "cushare.packed": "true",
        "cushare.min_size.tokens": "1",
        "cushare.max_size.tokens": "50",
        "cushare.values.input_ids": f"0..{VOCABULARY}",
        "cushare.values.token_type_ids": "0..2",
        "cushare.optional.token_type_ids": "true",
    }
    operators = {node.op_type for node in written.graph.node}
    assert {"PackedMultiHeadAttention", "SkipLayerNormalization", "BiasGelu"} <= operators
    assert not operators & {"Transpose", "Softmax", "Gemm"}
    assert max(written.graph.initializer, key=lambda each: len(each.raw_data)).data_type == onnx.TensorProto.FLOAT16

    (ids,) = random_ids(20)
    states = alone(hf.AutoModel.from_pretrained(folder), ids).last_hidden_state[0]
    expected = torch.nn.functional.normalize(torch.cat([states[0], states.mean(0)]), dim=0)
    with cushare.Pipeline.from_onnx(ctx, out, lanes=1) as pipeline:
        close([pipeline.run(ids)], [expected.numpy()], tolerance=5e-3)


def overflowing():
    model = model_with_biases()
    model.encoder.layer[0].intermediate.dense.bias[0] = 1e5
    return model


def damaged():
    model = model_with_biases()
    model.embeddings.LayerNorm.weight[0] = torch.nan
    return model


@pytest.mark.parametrize(
    ("make", "options", "complaint"),
    [
        (lambda: model_with_biases("qwen3"), {}, "`qwen3`.*causal mask"),
        (lambda: model_with_biases(is_decoder=True), {}, "`bert`.*causal mask"),
        (lambda: model_with_biases("modernbert"), {}, "`modernbert`.*sliding window"),
        (lambda: model_with_biases("mpnet"), {}, "family `mpnet`"),
        (lambda: model_with_biases(hidden_act="mish"), {}, "activation `mish`"),
        (lambda: model_with_biases().bfloat16(), {}, "bfloat16: pass --dtype"),
        (model_with_biases, {"dtype": "int8"}, "int8: pass --dtype"),
        (model_with_biases, {"pooling": ["median"]}, "median"),
        (model_with_biases, {"max_tokens": LIMIT + 1}, f"holds {LIMIT}"),
        (overflowing, {"dtype": "float16"}, "overflows float16"),
        (damaged, {}, "NaN"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_old_file(export, out, make, options, complaint):
    out.write_text("old")
    with pytest.raises(cushare.InvalidArgumentError, match=complaint):
        export(make(), **options)
    assert os.listdir(out.parent) == [out.name] and out.read_text() == "old"


def test_a_file_that_differs_from_the_original_is_not_kept(export, out, monkeypatch):
    monkeypatch.setattr(families, "activation", lambda _config: "relu")
    with pytest.raises(cushare.InvalidArgumentError, match="differs from the original"):
        export(model_with_biases())
    assert os.listdir(out.parent) == []


def test_a_full_disk_leaves_nothing(export, folder, out, monkeypatch):
    def fail(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(cushare.InvalidArgumentError, match=r"model\.onnx.*No space left"):
        export(folder)
    assert os.listdir(out.parent) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_export_that_is_stopped_leaves_nothing(folder, out, number):
    program = """if True:
        import sys
        from cushare import __main__
        from cushare._export import check

        def hold(*_):
            print("written", flush=True)
            sys.stdin.readline()

        check.check_file = hold
        sys.exit(__main__.main())
    """
    arguments = [sys.executable, "-c", program, "export", folder, out]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "written\n"
        assert len(os.listdir(out.parent)) == 1 and not out.exists()
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert os.listdir(out.parent) == []


def test_mistakes_in_the_command_give_one_line_before_any_work(folder, out):
    for arguments, environment, complaint in [
        ([folder, out.parent], {}, "not a regular file"),
        ([folder, out / "deeper.onnx"], {}, "there is no folder"),
        ([folder, out, "--max-tokens", "0"], {}, "above 0"),
        ([folder, out], {"CUSHARE_ONNXRUNTIME": "/no/such/libonnxruntime.so"}, "pip install onnxruntime"),
    ]:
        result = python("-m", "cushare", "export", *arguments, **environment)
        assert result.returncode != 0 and complaint in result.stderr.splitlines()[-1]
        assert "Traceback" not in result.stderr and "[1/3]" not in result.stderr


def test_a_damaged_folder_gives_an_error_that_names_it(folder, out):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    result = python("-m", "cushare", "export", folder, out)
    assert result.returncode == 1 and str(folder) in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr and os.listdir(out.parent) == []
