"""Sets a model's tokenizer up once. transformers does so on each call, which races between threads."""

import tokenizers
import torch
import transformers
from tokenizers import normalizers

import cushare
from cushare._models.folder import Folder
from cushare._models.model import token_limit
from cushare._models.recipe import read_recipe


def load_tokenizer(folder: Folder) -> tokenizers.Tokenizer:
    recipe = read_recipe(folder)
    config = folder.read_config(recipe.subfolder)
    # Only the model's own code knows how many of its positions a text can use. This makes it without weights.
    with torch.device("meta"):
        outline = transformers.AutoModel.from_config(config, trust_remote_code=False)
    limit = token_limit(outline, stated=recipe.max_tokens)

    wrapper = transformers.AutoTokenizer.from_pretrained(
        folder.name, subfolder=recipe.subfolder, trust_remote_code=False
    )
    tokenizer = getattr(wrapper, "backend_tokenizer", None)
    if not isinstance(tokenizer, tokenizers.Tokenizer):
        raise cushare.InvalidArgumentError(f"a {type(wrapper).__name__} is not built on the tokenizers library")
    # With no files to read, transformers makes one that turns every word into the unknown token.
    if tokenizer.get_vocab_size() <= len(wrapper.all_special_tokens):
        raise cushare.NotFoundError(f"`{folder.name}` has no tokenizer")

    tokenizer.no_padding()
    tokenizer.enable_truncation(limit, strategy="longest_first", direction=wrapper.truncation_side)
    tokenizer.encode_special_tokens = wrapper.split_special_tokens
    if recipe.lower_case:
        later = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *later])
    return tokenizer
