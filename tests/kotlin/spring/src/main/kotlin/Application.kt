package application

import cushare.ArraySpec
import cushare.Context
import cushare.CudaException
import cushare.ElementType
import cushare.HostArray
import cushare.Layout
import cushare.Pipeline
import cushare.PipelineOptions
import cushare.Request
import cushare.Signature
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.runBlocking
import kotlinx.coroutines.withContext
import kotlinx.coroutines.withTimeout
import org.springframework.boot.CommandLineRunner
import org.springframework.boot.autoconfigure.SpringBootApplication
import org.springframework.boot.runApplication
import org.springframework.context.annotation.Bean
import java.util.concurrent.CompletableFuture
import java.util.concurrent.Executor

/** Takes each of the SDK's paths through Kotlin's libraries once, and exits with an error if one goes wrong. */
@SpringBootApplication(proxyBeanMethods = false)
class Application {
    @Bean
    fun gpu(): Context = Context.primary()

    @Bean
    fun pipeline(gpu: Context): Pipeline {
        val options = PipelineOptions(
            inputs = listOf(ArraySpec("ids", ElementType.INT32, "tokens", values = 0..99)),
            outputs = listOf(ArraySpec("copy", ElementType.INT32, "tokens")),
            maxSizes = mapOf("tokens" to 8L),
            maxPackedRequests = 4,
            lanes = 1,
        )
        return Pipeline(gpu, options) { it.output.copyFrom(it.input) }
    }

    /** Spring's executor has virtual threads, given `--spring.threads.virtual.enabled=true`. */
    @Bean
    fun checks(gpu: Context, pipeline: Pipeline, executor: Executor) = CommandLineRunner {
        check(!KotlinVersion.CURRENT.isAtLeast(2, 0)) { "Spring Boot's own Kotlin is not the one in use" }
        checkBlockingCalls(gpu, pipeline)
        CompletableFuture.runAsync({ checkBlockingCalls(gpu, pipeline) }, executor).join()
        runBlocking { checkSuspendingCalls(gpu, pipeline) }
        pipeline.finishFuture().join()
    }
}

private val ids = intArrayOf(4, 5, 6)
private val request = Request(HostArray(ids))
private val signature = Layout(ElementType.INT32, ids.size).let { Signature(it, it) }

private fun checkBlockingCalls(gpu: Context, pipeline: Pipeline) {
    check(pipeline.run(request)["copy"].ints.contentEquals(ids))
    check(pipeline.runFuture(request).join()["copy"].ints.contentEquals(ids))
    check(gpu.upload(ids).use { gpu.scope<IntArray> { it.downloadInts() } }.contentEquals(ids))
    pipeline.acquire(signature).use { check(pipeline.runFuture(request).cancel(true)) }
    pipeline.warmUp(signature)
    val refusal = runCatching { pipeline.run(Request(HostArray(intArrayOf(100)))) }.exceptionOrNull()
    check(refusal is CudaException.InvalidArgument) { "$refusal" }
}

private suspend fun checkSuspendingCalls(gpu: Context, pipeline: Pipeline) {
    check(pipeline.runAsync(request)["copy"].ints.contentEquals(ids))
    check(pipeline.runManyAsync(listOf(request, request)).all { it[0].ints.contentEquals(ids) })
    withTimeout(60_000) { pipeline.acquireAsync(signature) }.close()
    pipeline.withLease(signature) { lease ->
        lease.writeInput(0, ids)
        lease.submit()
        lease.finished()
        check(IntArray(ids.size).also { lease.readOutput(0, it) }.contentEquals(ids))
    }
    gpu.stream().use { stream ->
        withContext(Dispatchers.Default + stream.asContextElement()) { check(gpu.currentStream() == stream) }
    }
}

fun main(arguments: Array<String>) = runApplication<Application>(*arguments).close()
