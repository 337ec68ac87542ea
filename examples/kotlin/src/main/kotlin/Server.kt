package example

import com.sun.net.httpserver.HttpExchange
import com.sun.net.httpserver.HttpServer
import java.net.InetSocketAddress
import java.util.concurrent.Executors
import java.util.concurrent.TimeUnit
import kotlin.concurrent.thread

private const val BACKLOG = 2048
private const val SECONDS_TO_FINISH = 600

/** Puts [service] on the JDK's HTTP server, with a thread for each request under way. */
class Server(address: InetSocketAddress, private val service: Service) : AutoCloseable {
    private val workers = Executors.newCachedThreadPool()
    private val server = HttpServer.create(address, BACKLOG).apply {
        createContext("/") { exchange -> exchange.use(::serve) }
        executor = workers
        start()
    }

    val address: InetSocketAddress = server.address

    private fun serve(exchange: HttpExchange) {
        val response = service.answer(exchange.requestMethod, exchange.requestURI.path, exchange.requestBody)
        response.headers.forEach(exchange.responseHeaders::set)
        if (exchange.requestMethod == "HEAD") return exchange.sendResponseHeaders(response.status, -1)
        exchange.sendResponseHeaders(response.status, response.body.size.toLong())
        exchange.responseBody.write(response.body)
    }

    /** Stops listening, answers every request that has begun, and closes the service. */
    override fun close() {
        // This stops listening at once, but on older JDKs it then waits its whole time, even if no request is left.
        thread(isDaemon = true) { server.stop(SECONDS_TO_FINISH) }
        workers.shutdown()
        workers.awaitTermination(SECONDS_TO_FINISH.toLong(), TimeUnit.SECONDS)
        server.stop(0)
        service.close()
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
