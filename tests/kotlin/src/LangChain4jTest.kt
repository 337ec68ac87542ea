package cushare.test

import cushare.CallOptions
import cushare.CudaException
import cushare.Encoder
import cushare.EncoderOptions
import cushare.langchain4j.EncoderEmbeddingModel
import cushare.langchain4j.EncoderScoringModel
import dev.langchain4j.data.segment.TextSegment
import dev.langchain4j.model.embedding.EmbeddingModel
import dev.langchain4j.model.embedding.request.EmbeddingInputType
import dev.langchain4j.model.embedding.request.EmbeddingRequest
import dev.langchain4j.model.scoring.request.ScoringRequest
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertInstanceOf
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import java.util.Collections

/** The adapters, called through LangChain4j's own interfaces. The example's test has a store and a retriever. */
@NeedsTestFolders
class LangChain4jTest : SdkTest() {
    private val texts = listOf("the night ferry", "tea", "warm bread at dawn", "jam")

    private fun open(name: String, options: EncoderOptions = EncoderOptions()) =
        Encoder(TinyFolder(name).path, context, options).closedAfter()

    private fun request(texts: List<String> = this.texts) = EmbeddingRequest.builder().inputs(*texts.toTypedArray())

    private fun assertEmbeds(expected: List<FloatArray>, model: EmbeddingModel, request: EmbeddingRequest.Builder) {
        assertRows(expected, model.embed(request.build()).embeddings().map { it.vector() })
        assertRows(expected, model.embedAsync(request.build()).join().embeddings().map { it.vector() })
    }

    @Test
    fun theInputTypeChoosesThePrompt() {
        val encoder = open("prompt_by_default")
        fun withPrompt(prompt: String) = encoder.embed(texts, CallOptions(prompt = prompt))

        val model = EncoderEmbeddingModel(encoder)
        assertEmbeds(withPrompt("passage: "), model, request().inputType(EmbeddingInputType.DOCUMENT))
        val queries = withPrompt("find the answer to this question: ")
        assertEmbeds(queries, model, request().inputType(EmbeddingInputType.QUERY))

        val replaced = EncoderEmbeddingModel(encoder, queryPrompt = "jam: ", documentPrompt = "")
        assertEmbeds(withPrompt("jam: "), replaced, request().inputType(EmbeddingInputType.QUERY))
        assertEmbeds(withPrompt(""), replaced, request().inputType(EmbeddingInputType.DOCUMENT))
        assertEmbeds(queries, replaced, request())
    }

    @Test
    fun everyFormOfCallGivesTheEncodersVectors() {
        val encoder = open("mean_pooling")
        val model = EncoderEmbeddingModel(encoder)
        val expected = encoder.embed(texts)
        assertRow(expected[0], model.embed(texts[0]).content().vector())
        assertRow(expected[1], model.embed(TextSegment.from(texts[1])).content().vector())
        assertRows(expected, model.embedAll(texts.map(TextSegment::from)).content().map { it.vector() })
        assertEmbeds(encoder.embed(texts, CallOptions(dimensions = 8)), model, request().dimensions(8))
        assertEquals(64, model.dimension())
    }

    @Test
    fun scoresKeepTheOrderOfTheDocuments() {
        val reranker = open("rerank_token_types")
        val model = EncoderScoringModel(reranker)
        // At most one of the two orders is the ranking's own.
        for (documents in listOf(texts, texts.asReversed())) {
            val expected = reranker.score(documents.map { "ferry" to it })
            val blocking = model.scoreAll(documents.map(TextSegment::from), "ferry").content()
            val later = model.scoreAsync(ScoringRequest.builder().query("ferry").documents(documents).build())
            for (scores in listOf(blocking, later.join().scores())) {
                assertRows(expected, scores.map { floatArrayOf(it.toFloat()) })
            }
        }
    }

    @Test
    fun errorsAreTheEncoders() {
        val encoder = open("mean_pooling")
        val tooLong = request(listOf("tea", "tea ".repeat(1000))).build()
        assertRefused<CudaException.TooLarge>("text 1") { EncoderEmbeddingModel(encoder).embed(tooLong) }
        val failure = runCatching { EncoderEmbeddingModel(encoder).embedAsync(tooLong).join() }.exceptionOrNull()
        assertInstanceOf(CudaException.TooLarge::class.java, failure?.cause)
        assertRefused<CudaException.InvalidArgument>("call embed") { EncoderScoringModel(encoder).score("tea", "jam") }
    }

    @Test
    fun cancellingAFutureEndsItsCall() {
        val encoder = open("mean_pooling", EncoderOptions(lanes = 1, maxPackedRows = 64))
        val many = Collections.nCopies(200_000, "tea")
        assertTrue(EncoderEmbeddingModel(encoder).embedAsync(request(many).build()).cancel(false))
        encoder.finish()
        assertTrue(encoder.metrics().requests < many.size)
    }
}
