package cushare.internal

import cushare.Buffer
import cushare.CudaException
import cushare.HostArray
import cushare.InputArray
import cushare.Layout
import cushare.OutputArray
import cushare.Pipeline
import cushare.Request
import cushare.Results

/** A job that holds a copy of its inputs, with the way to [receive] its results, given their layouts. */
internal class Call<T>(val job: Job, val receive: (List<List<Layout>>) -> T) : AutoCloseable {
    fun run(): T = use { receive(job.run()) }

    suspend fun runAsync(): T = use { receive(job.runAsync()) }

    fun <R> map(transform: (T) -> R): Call<R> = Call(job) { transform(receive(it)) }

    /** Nothing else refers to the job, so freeing its handle frees its inputs and results. */
    override fun close() = job.cleanable.clean()
}

/** Prepares requests whose results go to new arrays. */
internal fun Pipeline.allocatingCall(requests: List<Request>, outputNames: List<String>): Call<List<Results>> {
    val staysOnDevice = requests.map(Request::staysOnDevice)
    val job = jobOf(requests, null)
    return Call(job) { layouts ->
        layouts.mapIndexed { request, own -> Results(outputNames, job.outputsOf(request, own, staysOnDevice[request])) }
    }
}

/** Prepares a request whose results go to the caller's arrays. Those are checked now, so that all or none are written. */
internal fun Pipeline.fillingCall(request: Request, out: List<HostArray>): Call<Unit> {
    if (request.staysOnDevice) {
        throw CudaException.InvalidArgument("a request that keeps its results on the GPU takes no `out`: leave it out")
    }
    val targets = out.toList()
    for (array in targets) {
        requireWritable(array.data)
        array.requireExactSize()
    }
    val job = jobOf(listOf(request), targets.map(HostArray::layout))
    return Call(job) {
        for (array in targets) requireAccessible(array.data)
        for ((output, array) in targets.withIndex()) job.readOutput(0, output.toLong(), array.data)
    }
}

private fun Pipeline.jobOf(requests: List<Request>, outputs: List<Layout>?): Job {
    val described = requests.map { request ->
        JobRequest(request.inputs.map { (name, array) -> describe(name, array) }, outputs, request.staysOnDevice)
    }
    val hostData = requests.flatMap(Request::inputs).mapNotNull { (_, array) -> hostDataOf(array) }
    return joining(hostData) { nativeJob(it, described) }
}

private fun describe(name: String?, array: InputArray?): JobInput =
    when (array) {
        is HostArray -> {
            array.requireExactSize()
            JobInput(name, array.layout, null)
        }

        is Buffer -> JobInput(name, null, array)

        is OutputArray -> JobInput(name, array.layout.takeIf { array.onDevice == null }, array.onDevice)

        null -> throw CudaException.InvalidArgument("a request's input is null: pass an array, or leave it out by name")
    }

private fun hostDataOf(array: InputArray): java.nio.Buffer? =
    when (array) {
        is HostArray -> array.data
        is OutputArray -> array.onHost
        is Buffer -> null
    }

private fun Job.outputsOf(request: Int, layouts: List<Layout>, staysOnDevice: Boolean): List<OutputArray> =
    layouts.mapIndexed { output, layout ->
        if (staysOnDevice) {
            OutputArray(layout, null, deviceOutput(request.toLong(), output.toLong()))
        } else {
            val data = layout.allocate()
            readOutput(request.toLong(), output.toLong(), data)
            OutputArray(layout, data, null)
        }
    }
