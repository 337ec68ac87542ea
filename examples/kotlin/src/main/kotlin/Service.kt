package example

import cushare.Axis
import cushare.CudaException
import cushare.HostArray
import cushare.Pipeline
import cushare.Request
import java.io.InputStream

val Pipeline.maxTokens: Int get() = maxSizes.getValue("tokens").toInt()

/** OpenAI's embeddings endpoint, with routes for health and metrics. The texts of all its callers share packs. */
class Service(
    private val name: String,
    private val pipeline: Pipeline,
    private val tokenizer: Tokenizer,
) : AutoCloseable {
    private val maxTokens = pipeline.maxTokens
    private val width = (pipeline.outputs.first().shape.single() as Axis.Fixed).size.toInt()

    fun answer(method: String, path: String, body: InputStream): Response =
        try {
            route(method, path, body)
        } catch (error: ApiError) {
            errorResponse(error)
        } catch (error: RuntimeException) {
            errorResponse(asApiError(error))
        }

    private fun route(method: String, path: String, body: InputStream): Response =
        when (path) {
            "/v1/embeddings" -> if (method == "POST") embeddings(readRequest(body)) else throw onlyAllows("POST")
            "/health" -> if (method in READING) health() else throw onlyAllows("GET, HEAD")
            "/metrics" -> if (method in READING) metricsResponse(pipeline.metrics()) else throw onlyAllows("GET, HEAD")
            else -> throw ApiError(404, "there is no such path: use /v1/embeddings, /health or /metrics")
        }

    private fun embeddings(asked: EmbeddingsRequest): Response {
        if (asked.model != null && asked.model != name) {
            throw ApiError(404, "this service has only the model `$name`", "model", "model_not_found")
        }
        if (asked.dimensions != null && asked.dimensions != width) {
            throw ApiError(400, "the model's vectors have $width dimensions, and no other count", "dimensions")
        }
        val inputs = tokenIds(asked.inputs)
        // Each input joins whichever pack leaves next, beside those of other callers.
        val vectors = pipeline.runMany(inputs.map { Request(HostArray(it)) }).map { it["embedding"].floats }
        return embeddingsResponse(name, vectors, inputs.sumOf { it.size }, asked.wantsBase64)
    }

    private fun tokenIds(inputs: Inputs): List<IntArray> {
        val arrays = when (inputs) {
            is Inputs.Texts -> tokenizer.encode(inputs.texts)
            is Inputs.TokenArrays -> inputs.arrays
        }
        for ((index, ids) in arrays.withIndex()) {
            if (ids.size > maxTokens) {
                val message = "input $index has ${ids.size} tokens, but the model's limit is $maxTokens"
                throw ApiError(400, message, "input", "context_length_exceeded")
            }
        }
        return arrays
    }

    /** Runs one token through the model, since only that shows that the GPU still works. */
    private fun health(): Response =
        try {
            pipeline.run(Request(HostArray(intArrayOf(0))))
            jsonResponse(200, mapOf("status" to "ok"))
        } catch (_: CudaException.Timeout) {
            jsonResponse(200, mapOf("status" to "busy"))
        } catch (error: CudaException) {
            jsonResponse(503, mapOf("status" to "failed", "reason" to error.message))
        }

    override fun close() {
        pipeline.finish()
        tokenizer.close()
    }
}

private val READING = setOf("GET", "HEAD")

private fun onlyAllows(methods: String) = ApiError(405, "this path takes $methods", headers = mapOf("Allow" to methods))

private fun asApiError(error: RuntimeException): ApiError =
    when (error) {
        is CudaException.InvalidArgument -> ApiError(400, error.message, "input")

        is CudaException.Timeout -> queueIsFull()

        is CudaException.Closed -> ApiError(503, error.message)

        else -> {
            System.getLogger("embeddings").log(System.Logger.Level.ERROR, "a request failed", error)
            ApiError(500, "the model failed: the service's log has the cause")
        }
    }
