package example

import com.fasterxml.jackson.databind.ObjectMapper
import cushare.ElementType.FLOAT32
import cushare.ElementType.INT32
import cushare.Layout
import cushare.Lease
import cushare.Signature
import cushare.Simulator
import org.junit.jupiter.api.AfterEach
import org.junit.jupiter.api.Assertions.assertArrayEquals
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.Timeout
import org.junit.jupiter.api.assertThrows
import java.io.File
import java.net.InetSocketAddress
import java.net.Socket
import java.net.URI
import java.net.http.HttpClient
import java.net.http.HttpRequest
import java.net.http.HttpResponse
import java.util.concurrent.CompletableFuture
import kotlin.concurrent.thread

val MODELS = checkNotNull(System.getenv("CUSHARE_TEST_MODELS")) { "run ci/test-kotlin, or pass -DskipTests" }
val FILES = listOf("--model", "$MODELS/minilm.onnx", "--tokenizer", "$MODELS/tokenizer.json")

private const val CUDA_ERROR_INVALID_VALUE = 1
private val JSON = ObjectMapper()

private class Sentence(line: String) {
    val vector = line.split("|")[1].split(" ").map(String::toFloat).toFloatArray()
    val text = line.split("|")[2]
}

private fun waitUntil(done: () -> Boolean) {
    while (!done()) {
        check(!Thread.interrupted())
        Thread.yield()
    }
}

/** What needs the service's insides. tests/python/test_service.py checks the rest, through OpenAI's client. */
@Timeout(120)
class ServiceTest {
    private val sentences = File("$MODELS/expected.txt").readLines().map(::Sentence)
    private val options = parseOptions(FILES + listOf("--lanes", "1", "--max-waiting", "3"))
    private val pipeline = loadPipeline(options)
    private val tokenizer = Tokenizer(options.tokenizer, pipeline.maxTokens, options.maxWaiting)
    private val server = Server(InetSocketAddress(options.host, 0), Service("minilm", pipeline, tokenizer))
    private val client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build()

    @AfterEach
    fun stop() = server.close()

    private fun send(method: String, path: String, body: String = ""): CompletableFuture<HttpResponse<String>> {
        val request = HttpRequest.newBuilder(URI("http://${options.host}:${server.address.port}$path"))
            .method(method, HttpRequest.BodyPublishers.ofString(body))
        return client.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString())
    }

    private fun embed(input: Any) = send("POST", "/v1/embeddings", JSON.writeValueAsString(mapOf("input" to input)))

    private fun holdLane(): Lease =
        pipeline.acquire(Signature(List(2) { Layout(INT32, 1) }, listOf(Layout(FLOAT32, 384))))

    private fun startWaiting(count: Int): List<CompletableFuture<HttpResponse<String>>> {
        val responses = sentences.take(count).map { embed(it.text) }
        waitUntil { pipeline.metrics().waiting == count.toLong() }
        return responses
    }

    private fun assertRight(responses: List<CompletableFuture<HttpResponse<String>>>) {
        for ((sentence, response) in sentences.zip(responses)) {
            assertEquals(200, response.get().statusCode(), response.get().body())
            val vector = JSON.readTree(response.get().body()).at("/data/0/embedding").map { it.floatValue() }
            assertArrayEquals(sentence.vector, vector.toFloatArray(), 1e-4f)
        }
    }

    private fun assertFull(response: HttpResponse<String>) {
        assertEquals(429, response.statusCode())
        assertEquals(listOf("1"), response.headers().allValues("Retry-After"))
    }

    @Test
    fun callersThatWaitTogetherShareAPackAndTheMetricsShowIt() {
        assertRight(holdLane().use { startWaiting(3) })
        val lines = send("GET", "/metrics").get().body().lines()
        val expected = listOf(
            "cushare_requests_total 3",
            "cushare_packs_total 1",
            "cushare_pack_size_bucket{le=\"1.0\"} 0",
            "cushare_pack_size_bucket{le=\"+Inf\"} 1",
            "cushare_latency_seconds_count 3",
        )
        assertEquals(emptyList<String>(), expected - lines.toSet())
    }

    @Test
    fun aFullQueueGives429UntilItDrains() {
        val waiting = holdLane().use {
            startWaiting(3).also {
                assertFull(embed("one more").get())
                assertEquals("""{"status":"busy"}""", send("GET", "/health").get().body())
            }
        }
        assertRight(waiting)
        assertRight(listOf(embed(sentences[0].text)))
    }

    @Test
    fun textsWaitForTheTokenizerOnlyUpToABound() {
        val cores = tokenizer.cores.drainPermits()
        val waiting = embed(sentences.take(3).map { it.text })
        waitUntil(tokenizer.cores::hasQueuedThreads)
        assertFull(embed("one more").get())
        tokenizer.cores.release(cores)
        assertRight(listOf(waiting))
        assertRight(listOf(embed(sentences[0].text)))
    }

    @Test
    fun truncatingCutsATextButNeverIds() {
        assertEquals(256, JSON.readTree(embed("word ".repeat(600)).get().body()).at("/usage/total_tokens").intValue())
        assertEquals(400, embed(List(257) { 5 }).get().statusCode())
    }

    @Test
    fun closingStopsListeningAndAnswersTheRequestsThatHaveBegun() {
        val lease = holdLane()
        val waiting = startWaiting(2)
        val closing = thread { server.close() }
        waitUntil { runCatching { Socket(options.host, server.address.port).close() }.isFailure }
        assertFalse(waiting.any { it.isDone })
        lease.close()
        assertRight(waiting)
        closing.join()
    }

    @Test
    fun aFailureOfTheModelIsA500ThatKeepsItsDetailsPrivate() {
        // A failure that is met once is retried in some cases, so several are set.
        val simulator = Simulator()
        for (nth in 1L..8L) simulator.failCall("cuMemcpyHtoDAsync_v2", nth, CUDA_ERROR_INVALID_VALUE)
        val failed = embed("a").get()
        simulator.clearFailures()
        assertEquals(500, failed.statusCode())
        assertFalse("cuMemcpy" in failed.body(), failed.body())
        assertRight(listOf(embed(sentences[0].text)))
    }

    @Test
    fun aClosedPipelineGives503ToCallersAndHealthChecks() {
        pipeline.close()
        assertEquals(503, embed("a").get().statusCode())
        assertEquals(503, send("GET", "/health").get().statusCode())
        assertTrue("cushare_requests_total 0" in send("GET", "/metrics").get().body())
    }

    @Test
    fun aValueThatIsNotFiniteIsAnError() {
        val vectors = listOf(floatArrayOf(1f), floatArrayOf(Float.NaN))
        assertEquals(500, assertThrows<ApiError> { embeddingsResponse("minilm", vectors, 2, false) }.status)
    }

    @Test
    fun healthAnswersHeadAndNotPost() {
        assertEquals(listOf(200, 405), listOf("HEAD", "POST").map { send(it, "/health").get().statusCode() })
    }
}
