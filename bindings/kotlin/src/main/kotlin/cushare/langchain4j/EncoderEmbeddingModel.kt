package cushare.langchain4j

import cushare.CallOptions
import cushare.Encoder
import cushare.internal.futureOf
import dev.langchain4j.data.embedding.Embedding
import dev.langchain4j.model.embedding.EmbeddingModel
import dev.langchain4j.model.embedding.request.EmbeddingInputType
import dev.langchain4j.model.embedding.request.EmbeddingParameter
import dev.langchain4j.model.embedding.request.EmbeddingRequest
import dev.langchain4j.model.embedding.request.EmbeddingRequestParameters
import dev.langchain4j.model.embedding.response.EmbeddingResponse
import java.util.concurrent.CompletableFuture

/**
 * An [Encoder] as LangChain4j's [EmbeddingModel]. The encoder stays the caller's to close.
 *
 * A request's input type chooses the folder's `query` or `document` prompt, and a request with none gets the folder's
 * default. [queryPrompt] and [documentPrompt] replace those two, for a model whose folder lacks its prompts.
 */
class EncoderEmbeddingModel @JvmOverloads constructor(
    private val encoder: Encoder,
    private val queryPrompt: String? = null,
    private val documentPrompt: String? = null,
) : EmbeddingModel {
    override fun dimension(): Int = encoder.dimensions

    override fun supportedParameters(): Set<EmbeddingParameter<*>> =
        setOf(EmbeddingRequestParameters.INPUT_TYPE, EmbeddingRequestParameters.DIMENSIONS)

    override fun doEmbed(request: EmbeddingRequest): EmbeddingResponse =
        responseOf(encoder.embed(textsOf(request), optionsFor(request)))

    override fun doEmbedAsync(request: EmbeddingRequest): CompletableFuture<EmbeddingResponse> =
        futureOf { responseOf(encoder.embedAsync(textsOf(request), optionsFor(request))) }

    private fun textsOf(request: EmbeddingRequest): List<String> = request.inputs().map { it.text() }

    private fun optionsFor(request: EmbeddingRequest): CallOptions {
        val options = when (request.inputType()) {
            EmbeddingInputType.QUERY -> withPrompt("query", queryPrompt)
            EmbeddingInputType.DOCUMENT -> withPrompt("document", documentPrompt)
            null -> CallOptions()
        }
        return options.copy(dimensions = request.dimensions())
    }

    private fun withPrompt(name: String, replacement: String?): CallOptions =
        if (replacement == null) CallOptions(promptName = name) else CallOptions(prompt = replacement)

    private fun responseOf(vectors: List<FloatArray>): EmbeddingResponse =
        EmbeddingResponse.builder().embeddings(vectors.map(::Embedding)).build()
}
