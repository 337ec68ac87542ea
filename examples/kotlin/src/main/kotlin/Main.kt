package example

import cushare.Context
import cushare.CudaException
import cushare.Pipeline
import cushare.PipelineOptions
import java.io.IOException
import java.net.InetSocketAddress
import kotlin.concurrent.thread
import kotlin.system.exitProcess

/** A reason why the service cannot start. */
class StartupError(reason: String) : Exception(reason)

fun loadPipeline(options: Options): Pipeline {
    val chosen = PipelineOptions(lanes = options.lanes, maxWaiting = options.maxWaiting.toLong())
    // The pooling, the limit on tokens and the range of ids all come from the file.
    val pipeline = Context.primary().use { Pipeline.fromOnnx(it, options.model, chosen) }
    if (pipeline.outputs.first().name != "embedding" || "tokens" !in pipeline.maxSizes) {
        pipeline.close()
        throw StartupError("`${options.model}` is not an embedding model from `python -m cushare export`")
    }
    return pipeline
}

private fun start(options: Options): Server {
    val pipeline = loadPipeline(options)
    val cutAt = if (options.truncates) pipeline.maxTokens else null
    val tokenizer = Tokenizer(options.tokenizer, cutAt, options.maxWaiting)
    if (options.warmsUp) pipeline.warmUpAll()
    return try {
        Server(InetSocketAddress(options.host, options.port), Service(options.name, pipeline, tokenizer))
    } catch (error: IOException) {
        throw StartupError("cannot listen on ${options.host}:${options.port}: ${error.message}")
    }
}

private fun quit(reason: String?): Nothing {
    System.err.println("error: $reason")
    exitProcess(1)
}

fun main(arguments: Array<String>) {
    if ("--help" in arguments) return println(USAGE)
    val server = try {
        start(parseOptions(arguments.toList()))
    } catch (error: StartupError) {
        quit(error.message)
    } catch (error: CudaException) {
        quit(error.message)
    }
    val onSignal = thread(start = false) {
        server.close()
        System.err.println("stopped")
    }
    Runtime.getRuntime().addShutdownHook(onSignal)
    System.err.println("running on http://${server.address.hostString}:${server.address.port}")
}
