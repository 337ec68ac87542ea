"""What sentence-transformers does round a transformer: its limit, pooling and later steps.

It reads the format that most models on the Hub have, that of sentence-transformers 6, and loaded models. A module or
a setting that is not followed here is refused by name, since ignoring it would give wrong answers in silence.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

import cushare
from cushare._models.folder import Folder
from cushare._models.pooling import Dense, Normalize, Truncate, pooling_modes

# The older format has a flag for each mode, and joins the modes in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")
_TRANSFORMER_FILES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_ON_THE_EMBEDDING = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}


@dataclasses.dataclass
class Recipe:
    """The default is that of a plain transformers model, which has no steps round it."""

    subfolder: str = ""
    max_tokens: int | None = None
    lower_case: bool = False
    pooling: tuple[str, ...] = ()
    steps: list[torch.nn.Module] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _Module:
    kind: str
    settings: Mapping[str, Any]
    weights: Mapping[str, torch.Tensor] = dataclasses.field(default_factory=dict)


def read_recipe(folder: Folder) -> Recipe:
    entries = folder.read_json("modules.json")
    if entries is None:
        recipe = Recipe()
    else:
        try:
            modules = [_read_module(folder, entry["type"], entry["path"]) for entry in entries]
            recipe = _interpret(modules, folder.read_json("config_sentence_transformers.json") or {})
        except (KeyError, TypeError, AttributeError) as error:
            if isinstance(error, cushare.CudaError):
                raise
            raise cushare.InvalidArgumentError(f"the modules of `{folder.name}` are malformed: {error!r}") from error
        recipe.subfolder = entries[0]["path"]
    if recipe.max_tokens is None:
        settings = folder.read_json(recipe.subfolder, "tokenizer_config.json") or {}
        recipe.max_tokens = _real_limit(settings.get("model_max_length", settings.get("max_len")))
    return recipe


def is_sentence_transformer(model: object) -> bool:
    return any(base.__module__.startswith("sentence_transformers.") for base in type(model).__mro__)


def recipe_of(model: Any) -> Recipe:
    """The recipe of a loaded SentenceTransformer or CrossEncoder."""
    modules = []
    for name, child in model.named_children():
        # A CrossEncoder applies this after its modules, and scores here are raw.
        if name == "activation_fn":
            continue
        kind = _kind(f"{type(child).__module__}.{type(child).__name__}")
        modules.append(_Module(kind, child.get_config_dict(), child.state_dict() if kind == "Dense" else {}))
    names = ("model_type", "prompts", "default_prompt_name", "truncate_dim")
    recipe = _interpret(modules, {name: getattr(model, name, None) for name in names})
    recipe.max_tokens = _real_limit(model.max_seq_length)
    return recipe


def _real_limit(limit: int | None) -> int | None:
    """A tokenizer with no limit says that it has one of 10 to the power of 30."""
    return int(limit) if limit is not None and limit < 2**31 else None


def _kind(class_path: str) -> str:
    kind = class_path.rpartition(".")[2]
    is_known = kind in ("Transformer", "Pooling", "Dense", "Normalize", "Dropout")
    if not is_known or not class_path.startswith("sentence_transformers."):
        raise cushare.InvalidArgumentError(f"the model's module `{class_path}` is not supported")
    return kind


def _read_module(folder: Folder, class_path: str, subfolder: str) -> _Module:
    kind = _kind(class_path)
    if kind == "Transformer":
        for family in _TRANSFORMER_FILES:
            if settings := folder.read_json(subfolder, f"sentence_{family}_config.json"):
                return _Module(kind, settings)
        return _Module(kind, {})
    settings = folder.read_json(subfolder, "config.json")
    if settings is None and kind in ("Pooling", "Dense"):
        raise cushare.NotFoundError(f"`{folder.name}` lacks `{subfolder}/config.json`, which sets up its {kind}")
    return _Module(kind, settings or {}, folder.read_weights(subfolder) if kind == "Dense" else {})


def _interpret(modules: list[_Module], settings: Mapping[str, Any]) -> Recipe:
    model_type = settings.get("model_type") or "SentenceTransformer"
    if model_type not in ("SentenceTransformer", "CrossEncoder"):
        raise cushare.InvalidArgumentError(f"a `{model_type}` is not supported")
    prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"))
    if prompt:
        raise cushare.InvalidArgumentError(
            f"the model's `default_prompt_name` puts {prompt!r} before each text, which token ids cannot show: "
            "set it to null, and add the prompt to your texts"
        )

    modules = [module for module in modules if module.kind != "Dropout"]
    kinds = [module.kind for module in modules]
    if model_type == "CrossEncoder" and kinds == ["Transformer"]:
        return _transformer(modules[0], "sequence-classification", "logits", "scores")
    if (
        model_type == "CrossEncoder"
        or kinds[:2] != ["Transformer", "Pooling"]
        or set(kinds[2:]) - {"Dense", "Normalize"}
    ):
        raise cushare.InvalidArgumentError(f"a {model_type} of the modules {kinds} is not supported")

    recipe = _transformer(modules[0], "feature-extraction", "last_hidden_state", "token_embeddings")
    recipe.pooling = _pooling(modules[1])
    for module in modules[2:]:
        recipe.steps.append(_dense(module) if module.kind == "Dense" else _normalize(module))
    if settings.get("truncate_dim"):
        recipe.steps.append(Truncate(settings["truncate_dim"]))
    return recipe


def _check_settings(module: _Module, *, free: tuple[str, ...], fixed: Mapping[str, object]) -> None:
    """A `free` setting may have any value, and a `fixed` one only the one given. Any other must be empty."""
    for name, value in module.settings.items():
        if name in free or value is None:
            continue
        is_followed = value == fixed[name] if name in fixed else not value
        if not is_followed:
            raise cushare.InvalidArgumentError(f"the model's {module.kind} has `{name}` = {value!r}: not supported")


def _transformer(module: _Module, task: str, output: str, feature: str) -> Recipe:
    plain_text = {"text": {"method": "forward", "method_output_name": output}}
    _check_settings(
        module,
        free=("max_seq_length", "do_lower_case", "unpad_inputs"),
        fixed={"transformer_task": task, "modality_config": plain_text, "module_output_name": feature},
    )
    return Recipe(
        max_tokens=_real_limit(module.settings.get("max_seq_length")),
        lower_case=bool(module.settings.get("do_lower_case")),
    )


def _pooling(module: _Module) -> tuple[str, ...]:
    free = ("pooling_mode", "embedding_dimension", "word_embedding_dimension", *_POOLING_FLAGS)
    _check_settings(module, free=free, fixed={"include_prompt": True})
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if module.settings.get(flag)]
    return pooling_modes(module.settings.get("pooling_mode") or flagged or "mean")


def _normalize(module: _Module) -> Normalize:
    _check_settings(module, free=(), fixed=_ON_THE_EMBEDDING)
    return Normalize()


def _dense(module: _Module) -> Dense:
    _check_settings(
        module, free=("in_features", "out_features", "bias", "activation_function"), fixed=_ON_THE_EMBEDDING
    )
    class_path = module.settings.get("activation_function", "torch.nn.Tanh")
    activation = class_path.rpartition(".")[2]
    if not class_path.startswith("torch.nn.") or activation not in _ACTIVATIONS:
        raise cushare.InvalidArgumentError(f"the model's Dense has the activation `{class_path}`: not supported")
    bias = module.weights["linear.bias"] if module.settings.get("bias", True) else None
    return Dense(module.weights["linear.weight"], bias, getattr(torch.nn, activation)())
