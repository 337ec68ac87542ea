package example

import com.fasterxml.jackson.databind.ObjectMapper
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.util.Base64

private val WRITER = ObjectMapper().writer()

class Response(val status: Int, val body: ByteArray, val headers: Map<String, String>)

/** A failure that the caller is told of, in the form of OpenAI's errors. */
class ApiError(
    val status: Int,
    message: String?,
    val param: String? = null,
    val code: String? = null,
    val headers: Map<String, String> = emptyMap(),
) : Exception(message)

fun queueIsFull() =
    ApiError(
        429,
        "too many inputs are waiting: try again shortly",
        code = "rate_limit_exceeded",
        headers = mapOf("Retry-After" to "1"),
    )

fun jsonResponse(status: Int, content: Map<String, Any?>, headers: Map<String, String> = emptyMap()) =
    Response(status, WRITER.writeValueAsBytes(content), headers + ("Content-Type" to "application/json"))

fun errorResponse(error: ApiError): Response {
    val type = when {
        error.status == 429 -> "rate_limit_error"
        error.status >= 500 -> "server_error"
        else -> "invalid_request_error"
    }
    val described = mapOf("message" to error.message, "type" to type, "param" to error.param, "code" to error.code)
    return jsonResponse(error.status, mapOf("error" to described), error.headers)
}

fun embeddingsResponse(model: String, vectors: List<FloatArray>, tokens: Int, asBase64: Boolean): Response {
    if (vectors.any { vector -> vector.any { !it.isFinite() } }) {
        throw ApiError(500, "the model gave a value that is not finite: export it with a wider --dtype")
    }
    val data = vectors.mapIndexed { index, vector ->
        mapOf("object" to "embedding", "index" to index, "embedding" to if (asBase64) base64(vector) else vector)
    }
    val usage = mapOf("prompt_tokens" to tokens, "total_tokens" to tokens)
    return jsonResponse(200, mapOf("object" to "list", "data" to data, "model" to model, "usage" to usage))
}

private fun base64(vector: FloatArray): String {
    val bytes = ByteBuffer.allocate(vector.size * Float.SIZE_BYTES).order(ByteOrder.LITTLE_ENDIAN)
    bytes.asFloatBuffer().put(vector)
    return Base64.getEncoder().encodeToString(bytes.array())
}
