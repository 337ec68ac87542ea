package example

import cushare.Encoder
import org.junit.jupiter.api.AfterEach
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Test
import java.io.File
import java.util.concurrent.CompletableFuture

class SearchServiceTest {
    private val documents = File("documents.txt").readLines()
    private val embedder = Encoder(EMBEDDER)
    private val reranker = Encoder(RERANKER)
    private val service = SearchService(embedder, reranker)

    @AfterEach
    fun close() {
        embedder.close()
        reranker.close()
    }

    @Test
    fun threadsGetTheRerankersBestDocuments() {
        service.add(documents)
        val answers = mapOf(
            "When does the ferry leave?" to "The night ferry leaves at nine.",
            "Why is my train late?" to "Signal faults have held up the trains.",
        )
        val searches = answers.keys.associateWith { CompletableFuture.supplyAsync { service.search(it) } }
        for ((question, search) in searches) {
            assertEquals(answers[question], search.join().first())
            assertEquals(reranker.rerank(question, documents, topK = 3).map { documents[it.index] }, search.join())
        }
    }

    @Test
    fun blankTextsAndAnEmptyIndexFindNothing() {
        service.add(listOf("", " "))
        assertEquals(emptyList<String>(), service.search("When does the ferry leave?"))
        service.add(documents.take(1))
        assertEquals(emptyList<String>(), service.search(" "))
    }
}
