"""Makes a `Model` from a name, a folder or a loaded model, and the user's options."""

import os
from collections.abc import Sequence
from typing import Any

import torch
import transformers

import cushare
from cushare._models.folder import Folder
from cushare._models.model import Model, Task, share_weights, token_limit
from cushare._models.pooling import Embedder, Normalize, pooling_modes
from cushare._models.recipe import Recipe, is_sentence_transformer, read_recipe, recipe_of

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
_LOADERS: dict[Task, Any] = {
    Task.EMBED: transformers.AutoModel,
    Task.CLASSIFY_TEXT: transformers.AutoModelForSequenceClassification,
    Task.CLASSIFY_TOKENS: transformers.AutoModelForTokenClassification,
}


def load(
    source: object,
    *,
    device: torch.device,
    pooling: str | Sequence[str] | None = None,
    normalize: bool | None = None,
    dtype: torch.dtype | str | None = None,
    max_tokens: int | None = None,
) -> Model:
    modes = () if pooling is None else pooling_modes(pooling)
    precision = _precision(dtype)

    if isinstance(source, str | os.PathLike):
        folder = Folder(source)
        recipe = read_recipe(folder)
        config = folder.read_config(recipe.subfolder)
        architecture = config.architectures[0] if config.architectures else "Model"
        modes = modes or recipe.pooling
        if not modes and architecture.endswith(("Model", "ForMaskedLM", "ForPreTraining")):
            # What sentence-transformers does with a plain encoder's folder.
            modes = ("mean",)
        task = _task(architecture, modes)
        _check_supported(config, task)
        network = _read_network(folder, recipe.subfolder, config, task, precision)
    else:
        network, recipe = _unwrap(source)
        modes = modes or recipe.pooling
        task = _task(type(network).__name__, modes)
        _check_supported(network.config, task)

    network = share_weights(network.base_model if task is Task.EMBED else network, device=device, dtype=precision)
    _switch_off_extra_outputs(network.config)
    limit = token_limit(network, stated=recipe.max_tokens, asked=max_tokens)
    if task is not Task.EMBED:
        if normalize:
            raise cushare.InvalidArgumentError(
                "`normalize` is for embeddings, but this model gives a classifier's scores"
            )
        return Model(network, task, None, limit, network.config.num_labels)
    embedder = Embedder(modes, _steps(recipe, normalize)).to(device)
    return Model(network, task, embedder, limit, embedder.output_width(network.config.hidden_size))


def _precision(dtype: torch.dtype | str | None) -> torch.dtype | None:
    if dtype is None:
        return None
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise cushare.InvalidArgumentError(f"`dtype` must be one of {', '.join(_DTYPES)}, but is {dtype!r}")
    return _DTYPES[name]


def _unwrap(source: Any) -> tuple[Any, Recipe]:
    if isinstance(source, transformers.PreTrainedModel):
        return source, Recipe()
    if is_sentence_transformer(source):
        recipe = recipe_of(source)
        network = source[0].auto_model
        if not isinstance(network, transformers.PreTrainedModel):
            raise cushare.InvalidArgumentError(f"the model holds a {type(network).__name__}, not a transformers model")
        return network, recipe
    raise cushare.InvalidArgumentError(
        f"`model` must be a name, a folder or a transformers model, but is a {type(source).__name__}"
    )


def _task(architecture: str, pooling: Sequence[str]) -> Task:
    if pooling:
        return Task.EMBED
    if architecture.endswith("ForSequenceClassification"):
        return Task.CLASSIFY_TEXT
    if architecture.endswith("ForTokenClassification"):
        return Task.CLASSIFY_TOKENS
    raise cushare.InvalidArgumentError(
        f"a {architecture} is no classifier, and does not say how to pool: for embeddings pass `pooling`, "
        "or the name or folder of a sentence-transformers model"
    )


def _check_supported(config: Any, task: Task) -> None:
    if getattr(config, "quantization_config", None):
        raise cushare.InvalidArgumentError("a model with a `quantization_config` is not supported")
    if task is Task.EMBED and getattr(config, "is_encoder_decoder", False):
        raise cushare.InvalidArgumentError(
            f"embeddings from an encoder-decoder ({config.model_type}) are not supported"
        )
    if getattr(config, "vocab_size", None) is None:
        raise cushare.InvalidArgumentError(f"only models of text are supported, and `{config.model_type}` is not one")


def _read_network(folder: Folder, subfolder: str, config: Any, task: Task, dtype: torch.dtype | None) -> Any:
    try:
        network, report = _LOADERS[task].from_pretrained(
            folder.name,
            subfolder=subfolder,
            config=config,
            dtype=dtype or "auto",
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
        )
    except OSError as error:
        raise cushare.NotFoundError(f"the weights of `{folder.name}` cannot be read: {error}") from error
    # transformers fills these with random numbers. An embedding never uses the pooler.
    missing = sorted(key for key in report["missing_keys"] if task is not Task.EMBED or not key.startswith("pooler."))
    if missing:
        raise cushare.InvalidArgumentError(f"`{folder.name}` lacks {len(missing)} weights, such as `{missing[0]}`")
    return network


def _switch_off_extra_outputs(config: Any) -> None:
    config.use_cache = False
    config.output_attentions = False
    config.output_hidden_states = False
    config.return_dict = True


def _steps(recipe: Recipe, normalize: bool | None) -> list[torch.nn.Module]:
    steps = list(recipe.steps)
    if normalize is None:
        return steps
    if not normalize:
        return [step for step in steps if not isinstance(step, Normalize)]
    if not steps or not isinstance(steps[-1], Normalize):
        steps.append(Normalize())
    return steps
