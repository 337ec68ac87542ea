//! What every request passes, whatever its route.

use crate::error::{ApiError, Fault, Result};
use crate::routes;
use crate::service::Service;
use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use std::sync::Arc;
use std::time::Instant;
use subtle::ConstantTimeEq;

/// Whether a connection is within `--max-connections`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Seat {
    Admitted,
    PastTheLimit,
}

pub(crate) fn application(service: &Arc<Service>, seat: Seat) -> Router {
    routes::router().layer(middleware::from_fn_with_state((service.clone(), seat), pass)).with_state(service.clone())
}

async fn pass(State((service, seat)): State<(Arc<Service>, Seat)>, request: Request, next: Next) -> Response {
    let began = Instant::now();
    // The route's pattern, since the path is the caller's own text, and would make a metric for each.
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let route = matched.as_ref().map_or("unknown", MatchedPath::as_str);

    let mut response = match admit(&service, seat, route, request.headers()) {
        Ok(()) => run_in_time(&service, request, next).await,
        Err(refusal) => refusal.with_body_unread().into_response(),
    };
    if let Some(error) = response.extensions_mut().remove::<ApiError>() {
        response = error.respond(routes::protocol_of(route));
    }
    service.metrics.record_response(route, response.status(), began.elapsed());
    response
}

fn admit(service: &Service, seat: Seat, route: &str, headers: &HeaderMap) -> Result<()> {
    if routes::is_for_monitors(route) {
        return Ok(());
    }
    if seat == Seat::PastTheLimit {
        return Err(Fault::Overloaded.because("the server has too many connections: try again shortly"));
    }
    match &service.options.api_key {
        Some(key) if !has_key(headers, key) => {
            Err(Fault::NoKey.because("the key is missing or wrong: send it as `Authorization: Bearer KEY`"))
        }
        _ => Ok(()),
    }
}

fn has_key(headers: &HeaderMap, key: &str) -> bool {
    let value = headers.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    let Some((scheme, given)) = value.split_at_checked("Bearer ".len()) else { return false };
    scheme.eq_ignore_ascii_case(b"Bearer ") && bool::from(given.ct_eq(key.as_bytes()))
}

async fn run_in_time(service: &Service, request: Request, next: Next) -> Response {
    let patience = service.options.request_timeout;
    tokio::time::timeout(patience, next.run(request)).await.unwrap_or_else(|_| {
        let message =
            format!("the request had no answer within {patience:?}, and was cancelled: try again, or split it");
        Fault::TimedOut.because(message).with_body_unread().into_response()
    })
}
