package example

import cushare.Histogram
import cushare.PipelineMetrics

/** Shows a pipeline's metrics in Prometheus's text format. */
fun metricsResponse(metrics: PipelineMetrics): Response {
    val text = buildString {
        counter("cushare_requests_total", "Inputs served.", metrics.requests)
        counter("cushare_packs_total", "Packs run.", metrics.packs)
        counter("cushare_rows_total", "Tokens served.", metrics.rows)
        counter("cushare_spare_rows_total", "Rows added to round packs up.", metrics.spareRows)
        counter("cushare_cancelled_total", "Inputs whose callers stopped waiting.", metrics.cancelled)

        heading("cushare_errors_total", "Errors of the pipeline, by kind.", "counter")
        for ((kind, count) in metrics.errors) appendLine("cushare_errors_total{kind=\"$kind\"} $count")

        gauge("cushare_waiting", "Inputs that wait for a lane.", metrics.waiting)
        gauge("cushare_graphs", "CUDA graphs held.", metrics.graphs)
        gauge("cushare_device_bytes", "The lanes' own device memory.", metrics.deviceBytes)
        gauge("cushare_pinned_bytes", "The lanes' pinned memory.", metrics.pinnedBytes)

        histogram("cushare_queue_seconds", "Time waited for a lane.", metrics.queueTime)
        histogram("cushare_latency_seconds", "Time from joining the queue to the result.", metrics.latency)
        histogram("cushare_pack_size", "Inputs in a pack.", metrics.packSize)
    }
    return Response(200, text.toByteArray(), mapOf("Content-Type" to "text/plain; version=0.0.4; charset=utf-8"))
}

private fun StringBuilder.heading(name: String, description: String, type: String) {
    appendLine("# HELP $name $description")
    appendLine("# TYPE $name $type")
}

private fun StringBuilder.counter(name: String, description: String, value: Long) {
    heading(name, description, "counter")
    appendLine("$name $value")
}

private fun StringBuilder.gauge(name: String, description: String, value: Long) {
    heading(name, description, "gauge")
    appendLine("$name $value")
}

/** Each of Prometheus's buckets includes those below it. */
private fun StringBuilder.histogram(name: String, description: String, histogram: Histogram) {
    heading(name, description, "histogram")
    val bounds = histogram.bounds.map(Double::toString) + "+Inf"
    for ((bound, count) in bounds.zip(histogram.counts.runningReduce(Long::plus))) {
        appendLine("${name}_bucket{le=\"$bound\"} $count")
    }
    appendLine("${name}_sum ${histogram.sum}")
    appendLine("${name}_count ${histogram.count}")
}
