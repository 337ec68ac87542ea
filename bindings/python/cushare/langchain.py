"""An `Encoder` as LangChain's `Embeddings`. It needs langchain-core."""

from typing import Any, cast

from langchain_core.embeddings import Embeddings

import cushare

__all__ = ["EncoderEmbeddings"]


class EncoderEmbeddings(Embeddings):
    """Embeds with `encoder`, which stays the caller's to close.

    Queries and documents get the folder's prompts of those names, as in sentence-transformers' `encode_query` and
    `encode_document`. `query_prompt` and `document_prompt` replace them, for a model whose folder lacks its prompts.
    """

    def __init__(
        self, encoder: cushare.Encoder, *, query_prompt: str | None = None, document_prompt: str | None = None
    ) -> None:
        if not isinstance(encoder, cushare.Encoder):
            raise cushare.InvalidArgumentError(f"`encoder` must be a cushare.Encoder, but is {encoder!r}")
        self.encoder = encoder
        self._for_queries = _prompt_option("query", query_prompt)
        self._for_documents = _prompt_option("document", document_prompt)

    def embed_query(self, text: str) -> list[float]:
        return cast(list[float], self.encoder.embed(text, **self._for_queries).tolist())

    async def aembed_query(self, text: str) -> list[float]:
        vector = await self.encoder.embed_async(text, **self._for_queries)
        return cast(list[float], vector.tolist())

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return cast(list[list[float]], self.encoder.embed(texts, **self._for_documents).tolist())

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        vectors = await self.encoder.embed_async(texts, **self._for_documents)
        return cast(list[list[float]], vectors.tolist())


def _prompt_option(name: str, replacement: str | None) -> dict[str, Any]:
    return {"prompt_name": name} if replacement is None else {"prompt": replacement}
