//! The traits that other languages implement.

use super::Address;
use crate::base::report;
use crate::error::{CudaError, Interruption, Result};
use crate::stream::TASK_STREAMS;
use crate::{Lane, Stream};
use std::sync::{Arc, atomic::Ordering};
use std::{any::Any, fmt};

#[cfg_attr(feature = "uniffi", uniffi::trait_interface)]
pub trait Cause: Any + Send + Sync {
    fn is_interruption(&self) -> bool;
}

impl fmt::Debug for dyn Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Cause")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CallbackError {
    #[error("{reason}")]
    Failed { reason: String, thrown: Option<Arc<dyn Cause>> },
}

impl From<CallbackError> for CudaError {
    fn from(error: CallbackError) -> Self {
        let CallbackError::Failed { thrown, .. } = &error;
        if thrown.as_ref().is_some_and(|thrown| thrown.is_interruption()) {
            return Self::Body(Arc::new(Interruption(Box::new(error))));
        }
        // A fault is still fatal after it has passed through another language's exception.
        crate::base::process::check().err().unwrap_or_else(|| Self::Body(Arc::new(error)))
    }
}

/// What a callback threw, if that is the cause of this error.
pub fn thrown_by_callback(error: &CudaError) -> Option<Arc<dyn Cause>> {
    let CudaError::Body(cause) = error else { return None };
    let failure = match cause.downcast_ref::<Interruption>() {
        Some(interruption) => interruption.0.downcast_ref(),
        None => cause.downcast_ref(),
    };
    let CallbackError::Failed { thrown, .. } = failure?;
    thrown.clone()
}

#[cfg_attr(feature = "uniffi", uniffi::trait_interface)]
pub trait Block: Send + Sync {
    fn call(&self) -> Result<(), CallbackError>;
}

#[cfg_attr(feature = "uniffi", uniffi::trait_interface)]
pub trait Body: Send + Sync {
    fn enqueue(&self, lane: Arc<Lane>) -> Result<(), CallbackError>;
}

#[cfg_attr(feature = "uniffi", uniffi::trait_interface)]
pub trait Logger: Send + Sync {
    fn warn(&self, text: String) -> Result<(), CallbackError>;
    fn info(&self, text: String) -> Result<(), CallbackError>;
}

#[cfg_attr(feature = "uniffi", uniffi::trait_interface)]
pub trait TaskStreams: Send + Sync {
    fn stream_for(&self, context: Address) -> Result<Option<Arc<Stream>>, CallbackError>;
}

pub fn call_pinned(block: Arc<dyn Block>) -> Result<()> {
    Ok(block.call()?)
}

pub fn set_logger(logger: Option<Arc<dyn Logger>>) {
    let sink = logger.map(|logger| -> report::Sink {
        Arc::new(move |level, text| _ = if level == log::Level::Info { logger.info(text) } else { logger.warn(text) })
    });
    let _previous = std::mem::replace(&mut *report::SINK.write(), sink);
}

pub fn set_task_streams(source: Option<Arc<dyn TaskStreams>>) {
    TASK_STREAMS.0.store(source.is_some(), Ordering::Release);
    let ask = source.map(|source| Arc::new(move |context| Ok(source.stream_for(context)?)) as _);
    let _previous = std::mem::replace(&mut *TASK_STREAMS.1.write(), ask);
}
