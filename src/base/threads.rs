//! Threads for loading a model, which end with their work.

use crate::error::{CudaError, Result};
use std::thread::{self, Scope, ScopedJoinHandle};

fn builder() -> thread::Builder {
    thread::Builder::new().name("cushare-load".into())
}

fn no_thread(error: std::io::Error) -> CudaError {
    CudaError::OutOfMemory(format!("no thread could be started for loading: {error}"))
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    builder().spawn_scoped(scope, work).map_err(no_thread)
}

/// Does `work` on a thread that nothing waits for.
pub(crate) fn detach(work: impl FnOnce() + Send + 'static) -> Result<()> {
    builder().spawn(work).map(drop).map_err(no_thread)
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Does `here` on this thread, and `elsewhere` on another at the same time.
pub(crate) fn both<A, B: Send>(
    here: impl FnOnce() -> Result<A>,
    elsewhere: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let other = spawn(scope, elsewhere)?;
        let own = here();
        let others = join(other);
        Ok((own?, others?))
    })
}

/// Does `work` for each item, each on a thread of its own.
pub(crate) fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    thread::scope(|scope| {
        let threads = items.iter().map(|item| spawn(scope, || work(item))).collect::<Result<Vec<_>>>()?;
        threads.into_iter().map(join).collect()
    })
}
