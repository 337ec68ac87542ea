//! `cushare serve`: encoders behind HTTP. docs/service.md is its manual.
//!
//! ```text
//! listener    accepts connections, and ends them at a signal
//! gate        what every request passes: the key, the time limit, and the form of an error
//! routes      one file for each protocol
//! request     a body's JSON to inputs, those to an encoder, and its answers to JSON
//! service     what all requests share: the `options`, the `models`, the limits and the `metrics`
//! ```
//!
//! Each module uses only those declared before it.

mod allocator;
mod error;
mod options;
mod quota;
mod write_deadline;

mod models;

mod metrics;

mod service;

mod request;

mod routes;

mod gate;

mod listener;

use options::Options;
use service::Service;
use std::error::Error;
use std::ffi::OsString;
use std::sync::Arc;

/// Runs a command line such as `cushare serve --model NAME` until a signal ends it, and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let options = match Options::read(arguments) {
        Ok(options) => options,
        Err(usage) => {
            _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    _ = env_logger::try_init_from_env(env_logger::Env::new().filter_or("CUSHARE_LOG", "cushare=info"));
    match serve(options) {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("error: {error}");
            1
        }
    }
}

fn serve(options: Options) -> Result<(), Box<dyn Error>> {
    allocator::configure();
    rlimit::increase_nofile_limit(u64::MAX)?;
    // A port that is taken should be found before a long download.
    let socket = listener::bind(&options.host, options.port)?;
    let service = Arc::new(Service::load(options)?);
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("cushare-http").enable_all().build()?;
    let outcome = runtime.block_on(listener::serve(socket, service.clone()));
    service.models.close();
    runtime.shutdown_background();
    Ok(outcome?)
}
