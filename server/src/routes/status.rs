//! `/health` and `/metrics`.

use crate::metrics;
use crate::service::Service;
use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Serialize;
use std::sync::Arc;

#[derive(Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "lowercase")]
pub(super) enum Health {
    Ok,
    /// As many inputs wait as may.
    Busy,
    /// The GPU can no longer be used, and the status is 503. Restart the process.
    Failed {
        reason: String,
    },
}

/// It asks the driver, which knows of any fault, so it never waits behind other work.
pub(super) async fn health(State(service): State<Arc<Service>>) -> (StatusCode, Json<Health>) {
    match cushare::health().cause {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, Json(Health::Failed { reason })),
        None if service.inputs.used() >= service.inputs.limit => (StatusCode::OK, Json(Health::Busy)),
        None => (StatusCode::OK, Json(Health::Ok)),
    }
}

pub(super) async fn metrics(State(service): State<Arc<Service>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], service.metrics.to_text())
}
