"""What sentence-transformers does round a transformer, as PyTorch modules. Rust reads it from the folder."""

import dataclasses
import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import cushare
from cushare._models.pooling import Dense, Normalize, Truncate
from cushare._native import _ModelFolder

_DenseWeights = tuple[torch.Tensor, torch.Tensor | None]


@dataclasses.dataclass
class Recipe:
    """The default is that of a plain transformers model, which has no steps round it."""

    has_modules: bool = False
    max_tokens: int | None = None
    lower_case: bool = False
    pooling: tuple[str, ...] = ()
    steps: list[torch.nn.Module] = dataclasses.field(default_factory=list)


def read_recipe(files: _ModelFolder) -> Recipe:
    return _follow(files.recipe(), functools.partial(_read_dense, files))


def _read_dense(files: _ModelFolder, folder: str) -> _DenseWeights:
    weight, bias, outputs = files.dense_weights(folder)
    matrix = torch.frombuffer(weight, dtype=torch.float32).view(outputs, -1)
    return matrix, None if bias is None else torch.frombuffer(bias, dtype=torch.float32)


def is_sentence_transformer(model: object) -> bool:
    return any(base.__module__.startswith("sentence_transformers.") for base in type(model).__mro__)


def recipe_of(model: Any) -> Recipe:
    """The recipe of a loaded SentenceTransformer or CrossEncoder. Its settings are saved, and read as a folder."""
    # A CrossEncoder applies this after its modules, and scores here are raw.
    modules = [child for name, child in model.named_children() if name != "activation_fn"]

    def dense_weights(folder: str) -> _DenseWeights:
        weights = modules[int(folder)].state_dict()
        return weights["linear.weight"], weights.get("linear.bias")

    with tempfile.TemporaryDirectory() as scratch:
        _save_settings(model, modules, Path(scratch))
        try:
            settings = _ModelFolder(scratch, None).recipe()
        except cushare.CudaError as error:
            raise type(error)(str(error).replace(f"{scratch}/", "the loaded model's ")) from None
    recipe = _follow(settings, dense_weights)
    recipe.max_tokens = _real_limit(model.max_seq_length)
    return recipe


def _save_settings(model: Any, modules: list[Any], folder: Path) -> None:
    """Writes what `model.save` would, apart from the weights and the tokenizer."""
    names = ("model_type", "prompts", "default_prompt_name", "truncate_dim")
    files: dict[str, Any] = {"config_sentence_transformers.json": {name: getattr(model, name, None) for name in names}}
    entries = []
    for place, module in enumerate(modules):
        entries.append({"type": f"{type(module).__module__}.{type(module).__name__}", "path": str(place)})
        if hasattr(module, "get_config_dict"):
            file = "sentence_bert_config.json" if place == 0 else "config.json"
            files[f"{place}/{file}"] = module.get_config_dict()
    files["modules.json"] = entries
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents, default=str))


def _follow(settings: dict[str, Any], dense_weights: Callable[[str], _DenseWeights]) -> Recipe:
    steps: list[torch.nn.Module] = []
    for step in settings["steps"]:
        if step["kind"] == "Dense":
            steps.append(Dense(*dense_weights(step["folder"]), getattr(torch.nn, step["activation"])()))
        else:
            steps.append(Normalize())
    if settings["dimensions"] is not None:
        steps.append(Truncate(settings["dimensions"]))
    return Recipe(
        has_modules=settings["has_modules"],
        max_tokens=_real_limit(settings["max_tokens"]),
        lower_case=settings["lower_case"],
        pooling=tuple(settings["pooling"]),
        steps=steps,
    )


def _real_limit(limit: int | None) -> int | None:
    """A tokenizer with no limit says that it has one of 10 to the power of 30."""
    return int(limit) if limit is not None and limit < 2**31 else None
