package example

import com.sun.net.httpserver.HttpExchange
import com.sun.net.httpserver.HttpServer
import cushare.ArraySpec
import cushare.Context
import cushare.CudaException
import cushare.ElementType
import cushare.Health
import cushare.HostArray
import cushare.Pipeline
import cushare.PipelineOptions
import cushare.Request
import cushare.health
import java.net.InetAddress
import java.net.InetSocketAddress
import java.util.concurrent.Executors
import kotlin.system.exitProcess

const val MAX_NUMBERS = 4096
const val MAX_BODY_BYTES = 1 shl 17
private const val BLOCK = 128
private val DECIMAL = Regex("""[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?""")
private val SEPARATOR = Regex("""\s*,\s*|\s+""")

private class Refusal(val status: Int, reason: String) : Exception(reason)

/** `POST /square` squares a list of numbers on the GPU, and `GET /health` says whether the GPU is usable. */
class Service(port: Int) : AutoCloseable {
    private val context = Context.primary()
    private val square = context.load(javaClass.getResource("/square.ptx")!!.readText()).use { it.kernel("square") }
    private val options = PipelineOptions(
        inputs = listOf(ArraySpec("numbers", ElementType.FLOAT32, "count")),
        outputs = listOf(ArraySpec("squares", ElementType.FLOAT32, "count")),
        maxSizes = mapOf("count" to MAX_NUMBERS.toLong()),
        maxPackedRequests = 32,
        lanes = 2,
        laneTimeoutMs = 10_000,
    )
    private val pipeline = Pipeline(context, options) { lane ->
        square.launch((lane.rows + BLOCK - 1) / BLOCK, BLOCK, lane.input, lane.output, lane.rows)
    }
    private val workers = Executors.newFixedThreadPool(32)
    private val server = HttpServer.create(InetSocketAddress(InetAddress.getLoopbackAddress(), port), 0).apply {
        createContext("/") { exchange -> exchange.use(::serve) }
        executor = workers
        start()
    }

    val port: Int get() = server.address.port

    private fun serve(exchange: HttpExchange) {
        val (status, text) = try {
            200 to answer(exchange)
        } catch (refusal: Refusal) {
            refusal.status to refusal.message
        } catch (error: CudaException) {
            (if (error is CudaException.Timeout) 503 else 500) to error.message
        }
        val body = "$text\n".toByteArray()
        exchange.responseHeaders.set("Content-Type", "text/plain; charset=utf-8")
        exchange.sendResponseHeaders(status, body.size.toLong())
        exchange.responseBody.write(body)
    }

    private fun answer(exchange: HttpExchange): String =
        when (exchange.requestURI.path) {
            "/health" -> {
                exchange.requireMethod("GET")
                val report = health()
                if (report.state != Health.HEALTHY) throw Refusal(503, "${report.state}: ${report.cause}")
                "healthy"
            }

            "/square" -> {
                exchange.requireMethod("POST")
                val numbers = parse(exchange.requestBody.readNBytes(MAX_BODY_BYTES + 1))
                val (squares) = pipeline.run(Request(HostArray(numbers)))
                squares.floats.joinToString(" ")
            }

            else -> throw Refusal(404, "no such route: use POST /square or GET /health")
        }

    override fun close() {
        server.stop(0)
        workers.shutdown()
        pipeline.finish()
        square.close()
        context.close()
    }

    private companion object {
        init {
            // Otherwise each answer waits for a delayed ACK between its headers and its body.
            System.setProperty("sun.net.httpserver.nodelay", "true")
            // A client that is still sending an oversized body sees its 413 only if the rest is read and discarded.
            System.setProperty("sun.net.httpserver.drainAmount", "${64 shl 20}")
        }
    }
}

private fun HttpExchange.requireMethod(method: String) {
    if (requestMethod == method) return
    responseHeaders.set("Allow", method)
    throw Refusal(405, "use $method")
}

private fun parse(body: ByteArray): FloatArray {
    if (body.size > MAX_BODY_BYTES) throw Refusal(413, "the body is over $MAX_BODY_BYTES bytes")
    val words = String(body).removePrefix("\uFEFF").trim().split(SEPARATOR)
    if (words.size > MAX_NUMBERS) throw Refusal(413, "${words.size} numbers are over the limit of $MAX_NUMBERS")
    return FloatArray(words.size) { index ->
        words[index].takeIf(DECIMAL::matches)?.toFloat()?.takeIf(Float::isFinite)
            ?: throw Refusal(400, "item ${index + 1} is not a 32-bit float: send numbers split by spaces or commas")
    }
}

fun main(arguments: Array<String>) {
    val port = arguments.getOrElse(0) { "8080" }.toIntOrNull()?.takeIf { it in 0..65535 }
    if (port == null) quit("the port must be a number from 0 to 65535")
    try {
        println("listening on http://localhost:${Service(port).port}")
    } catch (error: CudaException) {
        quit(error.message)
    } catch (error: java.net.BindException) {
        quit("cannot listen on port $port: ${error.message}")
    }
}

private fun quit(reason: String?): Nothing {
    System.err.println("error: $reason")
    exitProcess(1)
}
