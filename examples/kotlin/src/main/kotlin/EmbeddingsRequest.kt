package example

import com.fasterxml.jackson.core.JacksonException
import com.fasterxml.jackson.databind.DeserializationFeature
import com.fasterxml.jackson.databind.JsonNode
import com.fasterxml.jackson.databind.ObjectMapper
import java.io.InputStream

private const val MAX_BODY_BYTES = 2 shl 20
private const val MAX_INPUTS = 2048

/** One text is tokenized on one core, and other callers wait for it. */
private const val MAX_CHARACTERS = 200_000

private val FIELDS = setOf("input", "model", "encoding_format", "dimensions", "user")
private val READER = ObjectMapper().reader().with(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)

sealed interface Inputs {
    class Texts(val texts: List<String>) : Inputs

    class TokenArrays(val arrays: List<IntArray>) : Inputs
}

/** The body of a request to OpenAI's embeddings endpoint. */
class EmbeddingsRequest(val inputs: Inputs, val model: String?, val wantsBase64: Boolean, val dimensions: Int?)

fun readRequest(stream: InputStream): EmbeddingsRequest {
    val body = readJson(stream)
    if (!body.isObject) throw ApiError(400, "the body: Input should be an object")
    for (name in body.fieldNames()) {
        if (name !in FIELDS) Field(name, body[name]).refuse("Extra inputs are not permitted")
    }
    if (!body.has("input")) Field("input", body).refuse("Field required")

    fun optional(name: String): Field? = if (body.hasNonNull(name)) Field(name, body[name]) else null

    optional("user")?.string()
    return EmbeddingsRequest(
        inputs = Field("input", body["input"]).inputs(),
        model = optional("model")?.string(),
        wantsBase64 = optional("encoding_format")?.oneOf("float", "base64") == "base64",
        dimensions = optional("dimensions")?.count(),
    )
}

private fun readJson(stream: InputStream): JsonNode {
    val bytes = stream.readNBytes(MAX_BODY_BYTES + 1)
    if (bytes.size > MAX_BODY_BYTES) throw ApiError(413, "the body is larger than the limit of $MAX_BODY_BYTES bytes")
    val json = try {
        READER.readTree(bytes.decodeToString(throwOnInvalidSequence = true))
    } catch (_: CharacterCodingException) {
        throw ApiError(400, "the body: Invalid JSON: it is not UTF-8")
    } catch (error: JacksonException) {
        throw ApiError(400, "the body: Invalid JSON: ${error.originalMessage}")
    }
    if (json.isMissingNode) throw ApiError(400, "the body: Invalid JSON: it is empty")
    return json
}

/** The value of the field [name], or an item within it at [indices] such as `[1][0]`. */
private class Field(private val name: String, private val value: JsonNode, private val indices: String = "") {
    fun refuse(reason: String): Nothing = throw ApiError(400, "$name$indices: $reason", name)

    fun string(): String {
        if (!value.isTextual) refuse("Input should be a valid string")
        if (!Charsets.UTF_8.newEncoder().canEncode(value.textValue())) refuse("Invalid JSON: it has a lone surrogate")
        return value.textValue()
    }

    fun oneOf(vararg choices: String): String {
        if (string() !in choices) refuse("Input should be ${choices.joinToString(" or ") { "'$it'" }}")
        return string()
    }

    fun count(): Int {
        if (!value.isIntegralNumber) refuse("Input should be a valid integer")
        if (!value.canConvertToInt() || value.intValue() < 0) refuse("Input should be from 0 to ${Int.MAX_VALUE}")
        return value.intValue()
    }

    /** The first item says which form a list has. */
    fun inputs(): Inputs =
        when {
            !value.isArray -> Inputs.Texts(listOf(text()))
            value.isEmpty || value[0].isTextual -> Inputs.Texts(items(MAX_INPUTS).map(Field::text))
            value[0].isArray -> Inputs.TokenArrays(items(MAX_INPUTS).map(Field::tokens))
            else -> Inputs.TokenArrays(listOf(tokens()))
        }

    private fun text(): String {
        val text = string()
        if (text.isEmpty()) refuse("String should have at least 1 character")
        if (text.codePointCount(0, text.length) > MAX_CHARACTERS) {
            refuse("String should have at most $MAX_CHARACTERS characters")
        }
        return text
    }

    /** The pipeline checks each id against the model's vocabulary. */
    private fun tokens(): IntArray = items().map(Field::count).toIntArray()

    private fun items(limit: Int = Int.MAX_VALUE): List<Field> {
        if (!value.isArray) refuse("Input should be a valid array")
        if (value.isEmpty) refuse("List should have at least 1 item")
        if (value.size() > limit) refuse("List should have at most $limit items, not ${value.size()}")
        return value.mapIndexed { index, item -> Field(name, item, "$indices[$index]") }
    }
}
