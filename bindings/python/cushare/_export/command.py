"""Runs the steps of an export, and says how far it has come."""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

import cushare
from cushare import _onnxruntime
from cushare._export.destination import check_destination, staged

_PACKAGES = ("onnx", "torch", "transformers")


def export(
    name: str,
    path: Path,
    *,
    dtype: str | None = None,
    pooling: Sequence[str] | None = None,
    normalize: bool | None = None,
    max_tokens: int | None = None,
) -> None:
    check_destination(path)
    if missing := [package for package in _PACKAGES if importlib.util.find_spec(package) is None]:
        raise cushare.NotFoundError(f"exporting needs {', '.join(missing)}: install cushare with its `export` extra")
    cushare.use_driver("sim")
    if (runtime := _onnxruntime.diagnose()).remedy:
        raise cushare.NotFoundError(
            f"an exported file is checked with ONNX Runtime: {runtime.detail}: {runtime.remedy}"
        )

    _show(f"[1/3] loading {name}")
    # These take seconds to import, so they come after the quick checks and the first sign of life.
    from cushare._export.build import build
    from cushare._export.check import check_file
    from cushare._export.source import load_source

    model, dtype = load_source(name, dtype=dtype, pooling=pooling, normalize=normalize, max_tokens=max_tokens)

    _show(f"[2/3] writing a packed {model.network.config.model_type} in {dtype}")
    with staged(path, build(model, dtype).SerializeToString()) as written:
        _show("[3/3] checking it against the original")
        error = check_file(written, model, dtype)

    output = "an embedding" if model.embedder is not None else "logits"
    print(
        f"wrote {path} ({path.stat().st_size / 1e6:.1f} MB): up to {model.max_tokens} tokens in, "
        f"{output} of width {model.width} out, within {error:.1e} of the original"
    )


def _show(step: str) -> None:
    print(step, file=sys.stderr, flush=True)
