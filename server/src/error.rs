//! Why a request failed, and how each protocol says so.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use cushare::CudaError;
use serde_json::json;

/// A message can quote what the caller sent, which may be megabytes.
const LONGEST_MESSAGE: usize = 600;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    BadRequest,
    TextTooLong,
    NoKey,
    NoRoute,
    NoModel,
    WrongMethod,
    TimedOut,
    TooLarge,
    Overloaded,
    ModelFailed,
    GpuLost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    OpenAi,
    Cohere,
    Tei,
}

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    fault: Fault,
    message: String,
    /// The field of the body that is at fault.
    field: Option<String>,
    is_body_unread: bool,
}

impl Fault {
    pub(crate) fn because(self, message: impl AsRef<str>) -> ApiError {
        ApiError { fault: self, message: shortened(message.as_ref()), field: None, is_body_unread: false }
    }

    fn status(self, protocol: Protocol) -> StatusCode {
        match self {
            Self::TextTooLong if protocol == Protocol::Tei => StatusCode::PAYLOAD_TOO_LARGE,
            Self::BadRequest | Self::TextTooLong => StatusCode::BAD_REQUEST,
            Self::NoKey => StatusCode::UNAUTHORIZED,
            Self::NoRoute | Self::NoModel => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Self::ModelFailed => StatusCode::INTERNAL_SERVER_ERROR,
            Self::GpuLost => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn openai_type(self) -> &'static str {
        match self {
            Self::Overloaded => "rate_limit_error",
            Self::ModelFailed | Self::GpuLost => "server_error",
            _ => "invalid_request_error",
        }
    }

    fn openai_code(self) -> Option<&'static str> {
        match self {
            Self::TextTooLong => Some("context_length_exceeded"),
            Self::NoKey => Some("invalid_api_key"),
            Self::NoModel => Some("model_not_found"),
            Self::Overloaded => Some("rate_limit_exceeded"),
            _ => None,
        }
    }

    fn tei_type(self) -> &'static str {
        match self {
            Self::Overloaded | Self::TimedOut => "Overloaded",
            Self::ModelFailed => "Backend",
            Self::GpuLost => "Unhealthy",
            _ => "Validation",
        }
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_MESSAGE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl ApiError {
    pub(crate) fn in_field(self, field: &str) -> Self {
        Self { field: Some(shortened(field)), ..self }
    }

    /// The connection cannot then take another request, and the response says so.
    pub(crate) fn with_body_unread(self) -> Self {
        Self { is_body_unread: true, ..self }
    }

    pub(crate) fn respond(self, protocol: Protocol) -> Response {
        let Self { fault, message, field, is_body_unread } = self;
        let body = match protocol {
            Protocol::OpenAi => json!({
                "error": { "message": message, "type": fault.openai_type(), "param": field, "code": fault.openai_code() }
            }),
            // Cohere's clients read the first, and Jina's the second.
            Protocol::Cohere => json!({ "message": message, "detail": message }),
            Protocol::Tei => json!({ "error": message, "error_type": fault.tei_type() }),
        };
        let mut response = (fault.status(protocol), Json(body)).into_response();
        if fault == Fault::Overloaded {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if is_body_unread {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if fault == Fault::NoKey {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A route only passes its error on. The gate, which knows the protocol, makes the response.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

impl From<CudaError> for ApiError {
    fn from(error: CudaError) -> Self {
        match error {
            CudaError::InvalidArgument(message) => Fault::BadRequest.because(message),
            CudaError::TooLarge(message) => Fault::TextTooLong.because(message),
            CudaError::OutOfMemory(message) | CudaError::Timeout(message) => {
                log::warn!("a request was refused: {message}");
                Fault::Overloaded.because(message)
            }
            CudaError::Closed(message) | CudaError::ContextLost(message) | CudaError::Fatal(message) => {
                Fault::GpuLost.because(message)
            }
            // The encoder's errors name a text by its place, and never quote it.
            other => {
                log::error!("the model failed: {other}");
                Fault::ModelFailed.because("the model failed: the server's log has the cause")
            }
        }
    }
}
