//! What `/metrics` shows.

use crate::models::Models;
use crate::quota::Quota;
use axum::http::StatusCode;
use cushare::{CudaError, PipelineMetrics};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct Outcome {
    route: String,
    status: u16,
}

pub(crate) struct Metrics {
    registry: Registry,
    responses: Family<Outcome, Counter>,
    response_time: Histogram,
}

/// A name, its description, and the quota whose use it shows.
pub(crate) type NamedQuota = (&'static str, &'static str, Quota);

impl Metrics {
    pub(crate) fn new(models: Arc<Models>, quotas: Vec<NamedQuota>) -> Self {
        let responses = Family::default();
        let response_time = Histogram::new(exponential_buckets(1.0 / 8192.0, 2.0, 20));
        let mut registry = Registry::with_prefix("cushare");
        registry.register("http_responses", "Responses, by route and status", responses.clone());
        registry.register("http_seconds", "Time from a request's headers to its response", response_time.clone());
        registry.register_collector(Box::new(QuotaCollector(quotas)));
        registry.register_collector(Box::new(ModelCollector(models)));
        Self { registry, responses, response_time }
    }

    pub(crate) fn record_response(&self, route: &str, status: StatusCode, took: Duration) {
        self.responses.get_or_create(&Outcome { route: route.to_owned(), status: status.as_u16() }).inc();
        self.response_time.observe(took.as_secs_f64());
    }

    pub(crate) fn to_text(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("writing to a string cannot fail");
        page
    }
}

#[derive(Debug)]
struct QuotaCollector(Vec<NamedQuota>);

impl Collector for QuotaCollector {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        for (name, help, quota) in &self.0 {
            gauge(quota.used(), page.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        Ok(())
    }
}

fn counter(count: usize, metric: MetricEncoder) -> fmt::Result {
    ConstCounter::new(count as u64).encode(metric)
}

fn gauge(amount: usize, metric: MetricEncoder) -> fmt::Result {
    ConstGauge::new(amount as i64).encode(metric)
}

fn histogram(own: &cushare::Histogram, mut metric: MetricEncoder) -> fmt::Result {
    let bounds = own.bounds.iter().copied().chain([f64::INFINITY]);
    let buckets: Vec<_> = bounds.zip(own.counts.iter().map(|&count| count as u64)).collect();
    metric.encode_histogram::<NoLabelSet>(own.sum, own.count as u64, &buckets, None)
}

/// One model's figures at one moment.
struct Reading<'a> {
    model: &'a str,
    queue: PipelineMetrics,
    tokenizing: Duration,
}

/// A page on which each metric has a line for each model.
struct ModelPage<'a, 'b> {
    page: DescriptorEncoder<'b>,
    readings: Vec<Reading<'a>>,
}

impl ModelPage<'_, '_> {
    fn add(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        write: impl Fn(&Reading, MetricEncoder) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.page.encode_descriptor(name, help, None, kind)?;
        for reading in &self.readings {
            write(reading, family.encode_family(&[("model", reading.model)])?)?;
        }
        Ok(())
    }

    fn add_counter(&mut self, name: &str, help: &str, count: fn(&PipelineMetrics) -> usize) -> fmt::Result {
        self.add(name, help, MetricType::Counter, |reading, metric| counter(count(&reading.queue), metric))
    }

    fn add_gauge(&mut self, name: &str, help: &str, amount: fn(&PipelineMetrics) -> usize) -> fmt::Result {
        self.add(name, help, MetricType::Gauge, |reading, metric| gauge(amount(&reading.queue), metric))
    }

    fn add_histogram(
        &mut self,
        name: &str,
        help: &str,
        own: fn(&PipelineMetrics) -> &cushare::Histogram,
    ) -> fmt::Result {
        self.add(name, help, MetricType::Histogram, |reading, metric| histogram(own(&reading.queue), metric))
    }

    fn add_errors(&mut self) -> fmt::Result {
        let mut family = self.page.encode_descriptor("errors", "Failed calls, by kind.", None, MetricType::Counter)?;
        for reading in &self.readings {
            for (kind, &count) in &reading.queue.errors {
                counter(count, family.encode_family(&[("model", reading.model), ("kind", kind.as_str())])?)?;
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
struct ModelCollector(Arc<Models>);

impl ModelCollector {
    fn read(&self) -> Result<Vec<Reading<'_>>, CudaError> {
        let mut readings = Vec::new();
        for model in self.0.all() {
            let (queue, tokenizing) = (model.encoder.metrics()?, model.encoder.tokenizing_time()?);
            readings.push(Reading { model: &model.name, queue, tokenizing });
        }
        Ok(readings)
    }
}

impl Collector for ModelCollector {
    fn encode(&self, page: DescriptorEncoder) -> fmt::Result {
        // Reading fails only once the models are closed, as the server ends.
        let mut page = ModelPage { page, readings: self.read().unwrap_or_default() };
        page.add_counter("requests", "Inputs served.", |queue| queue.requests)?;
        page.add_counter("packs", "Packs run.", |queue| queue.packs)?;
        page.add_counter("rows", "Tokens served.", |queue| queue.rows)?;
        page.add_counter("spare_rows", "Rows added to round packs up.", |queue| queue.spare_rows)?;
        page.add_counter("cancelled", "Queued work whose caller stopped waiting.", |queue| queue.cancelled)?;
        page.add_errors()?;
        page.add("tokenizing_seconds", "Time spent tokenizing.", MetricType::Counter, |reading, metric| {
            ConstCounter::new(reading.tokenizing.as_secs_f64()).encode(metric)
        })?;
        page.add_gauge("waiting", "Tokenized inputs that wait for a lane.", |queue| queue.waiting)?;
        page.add_gauge("graphs", "CUDA graphs held.", |queue| queue.graphs)?;
        page.add_gauge("device_bytes", "The lanes' own device memory.", |queue| queue.device_bytes)?;
        page.add_gauge("pinned_bytes", "The lanes' pinned memory.", |queue| queue.pinned_bytes)?;
        page.add_histogram("queue_seconds", "Time waited for a lane.", |queue| &queue.queue_time)?;
        page.add_histogram("latency_seconds", "Time from joining the queue to the result.", |queue| &queue.latency)?;
        page.add_histogram("pack_size", "Inputs in a pack.", |queue| &queue.pack_size)
    }
}
