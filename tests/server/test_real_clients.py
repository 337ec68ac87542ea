"""Published clients and frameworks index, search and rerank through the server, and get the Encoder's own numbers."""

import re
import subprocess
import sys

import cohere
import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from langchain_cohere import CohereRerank
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference as TeiReranker

from servers import CLASSIFIER, EMBEDDER, QUERY, RERANKER, ROOT, TEXTS, TOO_LONG, close


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as opened:
        yield opened


def same_ranking(texts_and_scores, reranker, top_k=None):
    expected = reranker.rerank(QUERY, TEXTS, top_k=top_k)
    texts, scores = zip(*texts_and_scores, strict=True)
    assert list(texts) == [TEXTS[each.index] for each in expected]
    close(scores, [each.score for each in expected])


def same_search(texts_and_cosines, embedder):
    cosines = embedder.embed(TEXTS) @ embedder.embed(QUERY)
    texts, scores = zip(*texts_and_cosines, strict=True)
    assert list(texts) == [TEXTS[index] for index in np.argsort(-cosines)]
    close(scores, np.sort(cosines)[::-1])


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float", "user": "someone"}, {"dimensions": 128}])
def test_openai_gets_vectors_and_their_count_of_tokens(client, embedder, options):
    texts = [*TEXTS, ""]
    response = client.embeddings.create(model=EMBEDDER, input=texts, **options)
    close([each.embedding for each in response.data], embedder.embed(texts, dimensions=options.get("dimensions")))
    assert [(each.object, each.index) for each in response.data] == [("embedding", index) for index in range(5)]
    tokens = sum(len(embedder.tokenize(text)) for text in texts)
    assert (response.model, response.usage.prompt_tokens, response.usage.total_tokens) == (EMBEDDER, tokens, tokens)


def test_openai_lists_the_models_and_understands_the_errors(client):
    assert [model.id for model in client.models.list()] == [EMBEDDER, RERANKER, CLASSIFIER, "prompted", "plain"]
    assert client.models.retrieve(RERANKER).id == RERANKER
    with pytest.raises(openai.NotFoundError, match=EMBEDDER) as refused:
        client.embeddings.create(model="another", input="a")
    assert (refused.value.code, refused.value.param) == ("model_not_found", "model")
    with pytest.raises(openai.BadRequestError, match="text 1 has more than 256 tokens") as refused:
        client.embeddings.create(model=EMBEDDER, input=["a", TOO_LONG])
    assert refused.value.code == "context_length_exceeded"


def test_coheres_first_client_reranks(server, reranker):
    client = cohere.Client("unused", base_url=server.url)
    documents = [TEXTS[0], *({"text": text, "title": "ignored"} for text in TEXTS[1:])]
    results = client.rerank(query=QUERY, documents=documents, top_n=3, return_documents=True).results
    same_ranking([(each.document.text, each.relevance_score) for each in results], reranker, 3)
    assert [TEXTS[each.index] for each in results] == [each.document.text for each in results]
    assert client.rerank(query=QUERY, documents=TEXTS).results[0].document is None


def test_coheres_second_client_reranks_and_cuts_only_when_asked(server, reranker):
    client = cohere.ClientV2("unused", base_url=server.url)

    def score(document, **options):
        return client.rerank(model=RERANKER, query=QUERY, documents=[document], **options).results[0].relevance_score

    results = client.rerank(model=RERANKER, query=QUERY, documents=TEXTS).results
    same_ranking([(TEXTS[each.index], each.relevance_score) for each in results], reranker)
    with pytest.raises(cohere.BadRequestError, match="more than 512 tokens"):
        score(TOO_LONG)
    close(score(TOO_LONG, max_tokens_per_doc=4096), reranker.score([(QUERY, TOO_LONG)], truncate=True)[0, 0])
    close(score(TOO_LONG, max_tokens_per_doc=4), reranker.score([(QUERY, "far too long far")])[0, 0])


def test_the_hubs_client_embeds_and_classifies(server, embedder, classifier):
    client = InferenceClient(server.url)
    close(client.feature_extraction(TEXTS), embedder.embed(TEXTS))
    close(client.feature_extraction(TOO_LONG, truncate=True, normalize=True), embedder.embed([TOO_LONG], truncate=True))
    with pytest.raises(HfHubHTTPError, match="more than 256 tokens"):
        client.feature_extraction(TOO_LONG)

    labels = client.text_classification("A fine film.", model=f"{server.url}/predict")
    assert [each.label for each in labels] == ["POSITIVE", "NEGATIVE"]
    close([each.score for each in labels], classifier.classify("A fine film.")[::-1])
    assert len(client.text_classification("A fine film.", model=f"{server.url}/predict", top_k=1)) == 1


def test_langchain_indexes_searches_and_reranks(server, embedder, reranker):
    address = {"base_url": f"{server.url}/v1", "api_key": "unused"}
    store = InMemoryVectorStore(OpenAIEmbeddings(model=EMBEDDER, check_embedding_ctx_length=False, **address))
    store.add_texts(TEXTS)
    found = store.similarity_search_with_score(QUERY, k=len(TEXTS))
    same_search([(document.page_content, score) for document, score in found], embedder)

    compressor = CohereRerank(model=RERANKER, client=cohere.ClientV2("unused", base_url=server.url), top_n=2)
    best = compressor.compress_documents([document for document, _ in found], QUERY)
    same_ranking([(each.page_content, each.metadata["relevance_score"]) for each in best], reranker, 2)


def test_langchains_default_of_openais_ids_is_refused_with_the_remedy(server, monkeypatch):
    class Vocabulary:
        """Stands for tiktoken's, which it would download."""

        def encode_ordinary(self, text):
            return list(text.encode())

    monkeypatch.setattr("tiktoken.encoding_for_model", lambda name: Vocabulary())
    embeddings = OpenAIEmbeddings(model=EMBEDDER, base_url=f"{server.url}/v1", api_key="unused")
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embeddings.embed_documents(TEXTS)


@pytest.mark.parametrize("protocol", ["openai", "tei"])
def test_llamaindex_indexes_searches_and_reranks(server, embedder, reranker, protocol):
    if protocol == "openai":
        model = OpenAILikeEmbedding(model_name=EMBEDDER, api_base=f"{server.url}/v1", api_key="unused")
    else:
        model = TextEmbeddingsInference(model_name=EMBEDDER, base_url=server.url)
    # With no transformations, it needs no tokenizer of its own.
    index = VectorStoreIndex([TextNode(text=text) for text in TEXTS], embed_model=model, transformations=[lambda n: n])
    found = index.as_retriever(similarity_top_k=len(TEXTS)).retrieve(QUERY)
    same_search([(each.text, each.score) for each in found], embedder)

    best = TeiReranker(model_name=RERANKER, base_url=server.url, top_n=3).postprocess_nodes(found, query_str=QUERY)
    same_ranking([(each.text, each.score) for each in best], reranker, 3)


def test_the_samples_of_the_manual_run(server):
    samples = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/service.md").read_text(), re.DOTALL | re.MULTILINE)
    assert samples
    for sample in samples:
        subprocess.run([sys.executable, "-c", sample.replace("http://127.0.0.1:8000", server.url)], check=True)
