package example

import cushare.Encoder
import cushare.langchain4j.EncoderEmbeddingModel
import cushare.langchain4j.EncoderScoringModel
import dev.langchain4j.data.document.Document
import dev.langchain4j.data.segment.TextSegment
import dev.langchain4j.model.embedding.request.EmbeddingInputType
import dev.langchain4j.rag.content.aggregator.ReRankingContentAggregator
import dev.langchain4j.rag.content.retriever.EmbeddingStoreContentRetriever
import dev.langchain4j.rag.query.Query
import dev.langchain4j.store.embedding.EmbeddingStoreIngestor
import dev.langchain4j.store.embedding.inmemory.InMemoryEmbeddingStore

/** The vectors find this many documents quickly, and the slower reranker then picks the best of those. */
private const val CANDIDATES = 30
private const val RESULTS = 3

/** Finds documents by their meaning. Any number of threads may add and search, and their texts share the GPU's packs. */
class SearchService(embedder: Encoder, reranker: Encoder) {
    private val embeddingModel = EncoderEmbeddingModel(embedder)
    private val store = InMemoryEmbeddingStore<TextSegment>()

    private val ingestor = EmbeddingStoreIngestor.builder()
        .embeddingModel(embeddingModel)
        .embeddingInputType(EmbeddingInputType.DOCUMENT)
        .embeddingStore(store)
        .build()

    private val retriever = EmbeddingStoreContentRetriever.builder()
        .embeddingModel(embeddingModel)
        .embeddingInputType(EmbeddingInputType.QUERY)
        .embeddingStore(store)
        .maxResults(CANDIDATES)
        .build()

    private val aggregator = ReRankingContentAggregator.builder()
        .scoringModel(EncoderScoringModel(reranker))
        .maxResults(RESULTS)
        .build()

    /** Blank documents are left out. */
    fun add(documents: List<String>) {
        val kept = documents.filter { it.isNotBlank() }.map { Document.from(it) }
        if (kept.isNotEmpty()) ingestor.ingest(kept)
    }

    /** The documents that best answer [question], best first. */
    fun search(question: String): List<String> {
        if (question.isBlank()) return emptyList()
        val query = Query.from(question)
        val candidates = retriever.retrieve(query)
        return aggregator.aggregate(mapOf(query to listOf(candidates))).map { it.textSegment().text() }
    }
}
