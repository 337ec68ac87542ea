"""Whether a model's requests have token types. They do if its own library would pass them."""

import dataclasses
import inspect
from typing import Any


@dataclasses.dataclass(frozen=True)
class TokenTypes:
    count: int
    optional: bool
    """Whether zeros are right for a request that has none."""


def takes_token_types(network: Any) -> bool:
    # XLNet has no `type_vocab_size`, since it only compares the types.
    has_several = getattr(network.config, "type_vocab_size", 2) > 1
    return has_several and "token_type_ids" in inspect.signature(network.forward).parameters


def token_types(network: Any, tokenizer: Any, *, takes_pairs: bool) -> TokenTypes | None:
    """Without a `tokenizer` to ask, a model that has a table of several types is taken to need them."""
    if not takes_token_types(network):
        return None
    table_size = getattr(network.config, "type_vocab_size", None)
    if tokenizer is None:
        return None if table_size is None else TokenTypes(table_size, optional=not takes_pairs)

    of_pair = tokenizer("a", "a").get("token_type_ids")
    if of_pair is None:
        return None
    of_text = tokenizer("a")["token_type_ids"]
    needs_types = any(of_pair if takes_pairs else of_text)
    return TokenTypes(table_size or max(of_pair) + 1, optional=not needs_types)
