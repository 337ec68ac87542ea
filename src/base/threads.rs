//! Work that is shared out among threads which end with it.

use crate::error::{CudaError, Result};
use std::thread::{self, Scope, ScopedJoinHandle};

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    let spawned = thread::Builder::new().name("cushare-load".into()).spawn_scoped(scope, work);
    spawned.map_err(|error| CudaError::OutOfMemory(format!("no thread could be started for loading: {error}")))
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
