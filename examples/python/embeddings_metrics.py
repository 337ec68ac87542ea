"""Shows `Pipeline.metrics()` to Prometheus."""

import itertools
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

import cushare


class PipelineCollector(Collector):
    def __init__(self, pipeline: cushare.Pipeline) -> None:
        self._pipeline = pipeline

    def collect(self) -> Iterator[Metric]:
        metrics = self._pipeline.metrics()
        yield CounterMetricFamily("cushare_requests", "Inputs served.", metrics.requests)
        yield CounterMetricFamily("cushare_packs", "Packs run.", metrics.packs)
        yield CounterMetricFamily("cushare_rows", "Tokens served.", metrics.rows)
        yield CounterMetricFamily("cushare_spare_rows", "Rows added to round packs up.", metrics.spare_rows)
        yield CounterMetricFamily("cushare_cancelled", "Inputs whose callers stopped waiting.", metrics.cancelled)

        errors = CounterMetricFamily("cushare_errors", "Errors of the pipeline, by kind.", labels=["kind"])
        for kind, count in metrics.errors.items():
            errors.add_metric([kind], count)
        yield errors

        yield GaugeMetricFamily("cushare_waiting", "Inputs that wait for a lane.", metrics.waiting)
        yield GaugeMetricFamily("cushare_graphs", "CUDA graphs held.", metrics.graphs)
        yield GaugeMetricFamily("cushare_device_bytes", "The lanes' own device memory.", metrics.device_bytes)
        yield GaugeMetricFamily("cushare_pinned_bytes", "The lanes' pinned memory.", metrics.pinned_bytes)

        yield _histogram("cushare_queue_seconds", "Time waited for a lane.", metrics.queue_time)
        yield _histogram("cushare_latency_seconds", "Time from joining the queue to the result.", metrics.latency)
        yield _histogram("cushare_pack_size", "Inputs in a pack.", metrics.pack_size)


def _histogram(name: str, description: str, histogram: cushare.Histogram) -> HistogramMetricFamily:
    """Each of Prometheus's buckets includes those below it."""
    bounds = [*map(str, histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, itertools.accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(name, description, buckets, histogram.sum)
