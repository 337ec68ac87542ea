"""Makes a `Model` from a name, a folder or a loaded model, and the user's options."""

import copy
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
from cushare._models.token_types import takes_token_types, token_types

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
# The families whose embeddings come from the encoder of an encoder-decoder.
_T5_FAMILIES = ("t5", "mt5", "umt5")
_CLASSIFIER_LOADERS: dict[Task, Any] = {
    Task.CLASSIFY_TEXT: transformers.AutoModelForSequenceClassification,
    Task.CLASSIFY_TOKENS: transformers.AutoModelForTokenClassification,
}


def load(
    source: object,
    *,
    device: torch.device,
    revision: str | None = None,
    pooling: str | Sequence[str] | None = None,
    normalize: bool | None = None,
    dtype: torch.dtype | str | None = None,
    max_tokens: int | None = None,
) -> Model:
    modes = () if pooling is None else pooling_modes(pooling)
    precision = _precision(dtype)

    if isinstance(source, str | os.PathLike):
        folder = Folder(source, revision)
        recipe = read_recipe(folder.files)
        config = folder.read_config()
        refuse_own_code(folder, config)
        architecture = config.architectures[0] if config.architectures else "Model"
        modes = modes or recipe.pooling
        if not modes and not recipe.has_modules and architecture.endswith(("Model", "ForMaskedLM", "ForPreTraining")):
            # What sentence-transformers does with a plain encoder's folder.
            modes = ("mean",)
        task = _task(architecture, modes)
        _check_supported(config)
        network = _read_network(folder, config, task, precision)
        tokenizer = folder.read_tokenizer() if takes_token_types(network) else None
    else:
        if revision is not None:
            raise cushare.InvalidArgumentError("`revision` is for a name on the Hub, but this model is loaded already")
        network, recipe, tokenizer = _unwrap(source)
        modes = modes or recipe.pooling
        task = _task(type(network).__name__, modes)
        _check_supported(network.config)
        if task is Task.EMBED and _has_encoder_and_decoder(network):
            name = type(network).__name__
            raise cushare.InvalidArgumentError(f"embeddings from an encoder-decoder ({name}) are not supported")

    types = token_types(network, tokenizer, takes_pairs=task is Task.CLASSIFY_TEXT)
    network = share_weights(network.base_model if task is Task.EMBED else network, device=device, dtype=precision)
    _switch_off_extra_outputs(network.config)
    limit = token_limit(network, stated=recipe.max_tokens, asked=max_tokens)
    if task is not Task.EMBED:
        if normalize:
            raise cushare.InvalidArgumentError(
                "`normalize` is for embeddings, but this model gives a classifier's scores"
            )
        return Model(network, task, None, limit, network.config.num_labels, types)
    embedder = Embedder(modes, _steps(recipe, normalize)).to(device)
    return Model(network, task, embedder, limit, embedder.output_width(network.config.hidden_size), types)


def _precision(dtype: torch.dtype | str | None) -> torch.dtype | None:
    if dtype is None:
        return None
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise cushare.InvalidArgumentError(f"`dtype` must be one of {', '.join(_DTYPES)}, but is {dtype!r}")
    return _DTYPES[name]


def _unwrap(source: Any) -> tuple[Any, Recipe, Any]:
    """The network of a loaded model, its recipe, and its tokenizer if it has one."""
    if isinstance(source, transformers.PreTrainedModel):
        return source, Recipe(), None
    if is_sentence_transformer(source):
        recipe = recipe_of(source)
        network = source[0].auto_model
        if not isinstance(network, transformers.PreTrainedModel):
            raise cushare.InvalidArgumentError(f"the model holds a {type(network).__name__}, not a transformers model")
        # A call changes a tokenizer's settings, and the user's may be in use.
        return network, recipe, copy.deepcopy(source.tokenizer)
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


def _check_supported(config: Any) -> None:
    if getattr(config, "quantization_config", None):
        raise cushare.InvalidArgumentError("a model with a `quantization_config` is not supported")
    if getattr(config, "vocab_size", None) is None:
        raise cushare.InvalidArgumentError(f"only models of text are supported, and `{config.model_type}` is not one")


def _has_encoder_and_decoder(network: Any) -> bool:
    # The configuration of a T5EncoderModel may still be that of the whole.
    return getattr(network.config, "is_encoder_decoder", False) and not type(network).__name__.endswith("EncoderModel")


def refuse_own_code(folder: Folder, config: Any) -> None:
    """A folder may name classes of its own, in `auto_map`. That does no harm if transformers has since taken them in.

    Otherwise the folder only borrows a family's name, and that family would load and compute something else.
    """
    own_classes = getattr(config, "auto_map", None) or {}
    for loader in (transformers.AutoModel, *_CLASSIFIER_LOADERS.values()):
        if reference := own_classes.get(loader.__name__):
            built_in = getattr(transformers, str(reference).rpartition(".")[2], None)
            if getattr(built_in, "config_class", None) is not type(config):
                raise cushare.InvalidArgumentError(
                    f"the config.json of `{folder.name}` asks for code of its own, `{reference}` in `auto_map`, "
                    "which is never run: pass the model already loaded"
                )


def embedding_loader(config: Any) -> Any:
    return transformers.AutoModelForTextEncoding if config.model_type in _T5_FAMILIES else transformers.AutoModel


def _read_network(folder: Folder, config: Any, task: Task, dtype: torch.dtype | None) -> Any:
    if task is Task.EMBED and getattr(config, "is_encoder_decoder", False) and config.model_type not in _T5_FAMILIES:
        family = config.model_type
        raise cushare.InvalidArgumentError(f"embeddings from an encoder-decoder ({family}) are not supported")
    loader = embedding_loader(config) if task is Task.EMBED else _CLASSIFIER_LOADERS[task]
    network, missing = folder.read_network(loader, config, dtype)
    # transformers fills these with random numbers. An embedding never uses the pooler.
    missing = [key for key in missing if task is not Task.EMBED or not key.startswith("pooler.")]
    if missing:
        raise cushare.InvalidArgumentError(
            f"`{folder.name}` lacks {len(missing)} weights that its config.json needs, such as `{missing[0]}`"
        )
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
