"""Sets a model's tokenizer up once. transformers does so on each call, which races between threads."""

import tokenizers
import torch
from tokenizers import normalizers

import cushare
from cushare._models.folder import Folder
from cushare._models.loading import embedding_loader, refuse_own_code
from cushare._models.model import token_limit
from cushare._models.recipe import read_recipe


def load_tokenizer(folder: Folder, *, truncate: bool) -> tokenizers.Tokenizer:
    recipe = read_recipe(folder.files)
    config = folder.read_config()
    refuse_own_code(folder, config)
    wrapper = folder.read_tokenizer()
    # If its own files are missing, transformers makes one that turns every word into the unknown token.
    if wrapper is None or len(wrapper) <= len(wrapper.all_special_tokens):
        raise cushare.NotFoundError(f"`{folder.name}` has no tokenizer: its tokenizer.json is missing or has no words")
    tokenizer = getattr(wrapper, "backend_tokenizer", None)
    if not isinstance(tokenizer, tokenizers.Tokenizer):
        raise cushare.InvalidArgumentError(f"a {type(wrapper).__name__} is not built on the tokenizers library")

    # tokenizer.json may hold both, as they were when it was saved.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if truncate:
        # Only the model's own code knows how many of its positions a text can use. This makes it without weights.
        with folder.reading(["config.json"]), torch.device("meta"):
            outline = embedding_loader(config).from_config(config, trust_remote_code=False)
        limit = token_limit(outline, stated=recipe.max_tokens)
        tokenizer.enable_truncation(limit, strategy="longest_first", direction=wrapper.truncation_side)
    tokenizer.encode_special_tokens = wrapper.split_special_tokens
    if recipe.lower_case:
        later = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *later])
    return tokenizer
