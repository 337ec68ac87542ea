package cushare

import cushare.internal.Call
import cushare.internal.CallFuture
import cushare.internal.Offloader
import cushare.internal.allocatingCall
import cushare.internal.apartFrom
import cushare.internal.canPark
import cushare.internal.fillingCall
import cushare.internal.futureOf
import cushare.internal.requireNativeOrder
import cushare.internal.split
import java.nio.ByteBuffer
import java.util.concurrent.CompletableFuture

/** What Kotlin adds to [Pipeline]. */
sealed class PipelineIdioms {
    private val self get() = this as Pipeline
    private val outputNames by lazy(LazyThreadSafetyMode.PUBLICATION) { self.outputs.map(ArraySpec::name) }

    /** Its own, so that callers who wait for its leases cannot hold up what those leases' holders wait for. */
    @get:JvmSynthetic internal val laneWaits = Offloader(64)

    /** Runs one request, waits for it, and gives its results in new arrays. */
    fun run(request: Request): Results = call(request).run()

    /** The same, with an array in [out] for each result. On an error, none of them is written. */
    fun run(request: Request, out: List<HostArray>): Unit = self.fillingCall(request, out).run()

    /** Runs one request of one input, waits for it, and fills [result], which may be the same array. */
    fun run(request: HostArray, result: HostArray) {
        if (canPark()) return run(Request(request), listOf(result))
        self.nativeRunBytes(request.data.apartFrom(result.data), result.data, Signature(request.layout, result.layout))
    }

    /** Runs one request that has several inputs or outputs. */
    fun run(inputs: List<HostArray>, outputs: List<HostArray>): Unit = run(Request(inputs), outputs)

    /** Runs one request whose inputs lie end to end in [request], and whose outputs go end to end in [result]. */
    fun run(request: ByteBuffer, result: ByteBuffer, signature: Signature) {
        requireNativeOrder(request, signature.inputs)
        requireNativeOrder(result, signature.outputs)
        if (canPark()) return run(request.split(signature.inputs), result.split(signature.outputs))
        self.nativeRunBytes(request.apartFrom(result), result, signature)
    }

    /** Like [run], but suspends while it waits. Cancelling takes the request out of the queue, or drops its results. */
    suspend fun runAsync(request: Request): Results = call(request).runAsync()

    /** The same, with an array in [out] for each result. On an error or a cancellation, none of them is written. */
    suspend fun runAsync(request: Request, out: List<HostArray>): Unit = self.fillingCall(request, out).runAsync()

    /** The same, for inputs by position. */
    suspend fun runAsync(inputs: List<HostArray>, outputs: List<HostArray>): Unit = runAsync(Request(inputs), outputs)

    /** The same, for one input and one output. */
    suspend fun runAsync(request: HostArray, result: HostArray): Unit = runAsync(Request(request), listOf(result))

    /** [runAsync] for Java. The inputs are copied before it returns. Cancelling the future cancels the request. */
    fun runFuture(request: Request): CompletableFuture<Results> = callFuture { call(request) }

    /**
     * The same, with an array in [out] for each result. Leave those alone until the future is done.
     * If it fails, times out or is cancelled, none of them is ever written.
     */
    fun runFuture(request: Request, out: List<HostArray>): CompletableFuture<Void?> =
        callFuture { self.fillingCall(request, out).map { null } }

    /** The same, for inputs by position. */
    fun runFuture(inputs: List<HostArray>, outputs: List<HostArray>): CompletableFuture<Void?> =
        runFuture(Request(inputs), outputs)

    /** The same, for one input and one output. */
    fun runFuture(request: HostArray, result: HostArray): CompletableFuture<Void?> =
        runFuture(Request(request), listOf(result))

    /**
     * Runs many requests, and gives their results in order. All are checked before any starts.
     * They join the queue a few packs at a time, so other callers are served meanwhile.
     */
    fun runMany(requests: List<Request>): List<Results> = self.allocatingCall(requests, outputNames).run()

    /**
     * Runs many requests, spread over the lanes, and leaves their results in order in [results].
     *
     * The requests are the rows of [requests] between successive [offsets]: `[0, 3, 8]` is requests of 3 and 5 rows.
     * Each gives one row of [results] for each of its own, or just one if they are [pooled].
     */
    @JvmOverloads
    fun runMany(requests: HostArray, results: HostArray, offsets: IntArray, pooled: Boolean = false) {
        val batch = Batch(offsets.map(Int::toLong), rowOf(requests), rowOf(results), pooled)
        self.nativeRunManyBytes(requests.data.apartFrom(results.data), results.data, batch)
    }

    /** The same, for bytes that [batch] describes. */
    fun runMany(requests: ByteBuffer, results: ByteBuffer, batch: Batch) {
        requireNativeOrder(requests, listOf(batch.inputRow))
        requireNativeOrder(results, listOf(batch.outputRow))
        self.nativeRunManyBytes(requests.apartFrom(results), results, batch)
    }

    /** Like [runMany], but suspends while it waits. Cancelling cancels all the requests. */
    suspend fun runManyAsync(requests: List<Request>): List<Results> =
        self.allocatingCall(requests, outputNames).runAsync()

    /** [runManyAsync] for Java, with the rules of [runFuture]. */
    fun runManyFuture(requests: List<Request>): CompletableFuture<List<Results>> =
        callFuture { self.allocatingCall(requests, outputNames) }

    /** Waits for a free lane, and runs [block] with its lease. The lane goes back however that ends. */
    suspend fun <T> withLease(signature: Signature, keepOnDevice: Boolean = false, block: suspend (Lease) -> T): T =
        self.acquireAsync(signature, keepOnDevice).use { lease ->
            lease.markUsed()
            block(lease)
        }

    /** [Pipeline.finishAsync] for Java. New requests are refused from the moment that it returns. */
    fun finishFuture(): CompletableFuture<Void?> =
        futureOf {
            self.finishAsync()
            null
        }

    private fun call(request: Request) = self.allocatingCall(listOf(request), outputNames).map { it.single() }

    private fun <T> callFuture(prepare: () -> Call<T>): CompletableFuture<T> =
        try {
            CallFuture(prepare())
        } catch (failure: RuntimeException) {
            CompletableFuture.failedFuture(failure)
        }

    private fun rowOf(array: HostArray) = array.layout.copy(shape = array.layout.shape.drop(1))
}
