package example

import java.nio.file.Path

val USAGE = """
    usage: java -jar embeddings.jar --model FILE --tokenizer FILE [OPTION...]
      --model FILE       an embedding model, from `python -m cushare export`
      --tokenizer FILE   its tokenizer.json
      --name NAME        what callers call the model (the same as --model)
      --truncate         cut a text at the model's limit, instead of refusing it
      --host HOST        the address to listen on (127.0.0.1)
      --port PORT        the port to listen on (8000)
      --lanes N          packs that may run at once (2)
      --max-waiting N    inputs that may wait before callers get 429 (4096)
      --no-warm-up       listen at once, and make graphs as sizes recur
""".trimIndent()

private val SWITCHES = setOf("--truncate", "--no-warm-up")
private val WITH_VALUES = setOf("--model", "--tokenizer", "--name", "--host", "--port", "--lanes", "--max-waiting")

class Options(
    val model: Path,
    val tokenizer: Path,
    val name: String,
    val truncates: Boolean,
    val host: String,
    val port: Int,
    val lanes: Int,
    val maxWaiting: Int,
    val warmsUp: Boolean,
)

fun parseOptions(arguments: List<String>): Options {
    val given = valuesByFlag(arguments)

    fun required(flag: String): String = given[flag] ?: throw StartupError("$flag is required\n$USAGE")

    fun number(flag: String, default: Int, range: IntRange): Int {
        val text = given[flag] ?: return default
        return text.toIntOrNull()?.takeIf { it in range }
            ?: throw StartupError("$flag must be a number from ${range.first} to ${range.last}, not `$text`")
    }

    return Options(
        model = Path.of(required("--model")),
        tokenizer = Path.of(required("--tokenizer")),
        name = given["--name"] ?: required("--model"),
        truncates = "--truncate" in given,
        host = given["--host"] ?: "127.0.0.1",
        port = number("--port", 8000, 0..65535),
        lanes = number("--lanes", 2, 1..1024),
        maxWaiting = number("--max-waiting", 4096, 1..Int.MAX_VALUE),
        warmsUp = "--no-warm-up" !in given,
    )
}

private fun valuesByFlag(arguments: List<String>): Map<String, String> {
    val values = mutableMapOf<String, String>()
    val rest = ArrayDeque(arguments)
    while (rest.isNotEmpty()) {
        val flag = rest.removeFirst()
        values[flag] = when (flag) {
            in SWITCHES -> ""
            in WITH_VALUES -> rest.removeFirstOrNull() ?: throw StartupError("$flag needs a value")
            else -> throw StartupError("there is no option `$flag`\n$USAGE")
        }
    }
    return values
}
