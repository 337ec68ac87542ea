"""cushare.langchain, with LangChain itself. ci/test-examples installs that, and switches its tracing off."""

import asyncio
import importlib
import json
import shutil

import numpy as np
import pytest

import cushare
from encoder_answers import MODELS, assert_close, needs_models
from support import python, samples
from test_encoder import open_folder

InMemoryVectorStore = pytest.importorskip("langchain_core.vectorstores").InMemoryVectorStore
SentenceTransformer = pytest.importorskip("sentence_transformers").SentenceTransformer
EncoderEmbeddings = importlib.import_module("cushare.langchain").EncoderEmbeddings

pytestmark = needs_models

TEXTS = ["the night ferry", "tea", ""]


def assert_embeds(embeddings, queries, documents):
    assert_close(np.float32([embeddings.embed_query(text) for text in TEXTS]), queries)
    assert_close(np.float32([asyncio.run(embeddings.aembed_query(text)) for text in TEXTS]), queries)
    assert_close(np.float32(embeddings.embed_documents(TEXTS)), documents)
    assert_close(np.float32(asyncio.run(embeddings.aembed_documents(TEXTS))), documents)


@pytest.mark.parametrize(
    "settings",
    [
        None,
        {},
        {"prompts": {"query": "find: ", "document": "the baker: "}},
        {"prompts": {"query": "find: "}, "default_prompt_name": "query"},
        {"prompts": {"query": "find: ", "passage": "the baker: "}},
        {"prompts": {"other": "jam: "}, "default_prompt_name": "other"},
    ],
    ids=["plain folder", "no prompts", "both", "query by default", "passage", "another by default"],
)
def test_prompts_are_chosen_as_sentence_transformers_chooses(settings, tmp_path, context_preserved):
    folder = shutil.copytree(MODELS / "folders/mean_pooling", tmp_path / "model")
    if settings is None:
        (folder / "modules.json").unlink()
        shutil.rmtree(folder / "1_Pooling")
    else:
        (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    reference = SentenceTransformer(str(folder), device="cpu")
    with cushare.Encoder(folder, precision="float32") as encoder:
        assert_embeds(EncoderEmbeddings(encoder), reference.encode_query(TEXTS), reference.encode_document(TEXTS))


def test_given_prompts_replace_the_folders():
    with open_folder("prompt_by_default") as encoder:
        embeddings = EncoderEmbeddings(encoder, query_prompt="jam: ", document_prompt="")
        queries = encoder.embed([f"jam: {text}" for text in TEXTS], prompt="")
        assert_embeds(embeddings, queries, encoder.embed(TEXTS, prompt=""))


def test_answers_are_plain_lists_and_errors_are_the_encoders():
    with open_folder("mean_pooling") as encoder:
        embeddings = EncoderEmbeddings(encoder)
        answers = [embeddings.embed_query("tea"), embeddings.embed_documents(["tea"])]
        assert json.loads(json.dumps(answers)) == answers
        assert embeddings.embed_documents([]) == []
        with pytest.raises(cushare.TooLargeError, match=r"text 1 .*truncate"):
            embeddings.embed_documents(["tea", "tea " * 1000])
    with pytest.raises(cushare.InvalidArgumentError, match=r"must be a cushare\.Encoder"):
        EncoderEmbeddings("sentence-transformers/all-MiniLM-L6-v2")


def test_a_vector_store_indexes_and_retrieves_from_tasks():
    async def search(encoder):
        store = await InMemoryVectorStore.afrom_texts(TEXTS, EncoderEmbeddings(encoder))
        return await store.as_retriever(search_kwargs={"k": 1}).abatch(TEXTS[::-1])

    with open_folder("mean_pooling") as encoder:
        assert [best.page_content for (best,) in asyncio.run(search(encoder))] == TEXTS[::-1]


def test_the_guides_sample_runs():
    (sample,) = [sample for sample in samples("docs/python.md") if sample.startswith("# Needs LangChain")]
    result = python("-c", sample)
    assert result.returncode == 0, result.stderr
