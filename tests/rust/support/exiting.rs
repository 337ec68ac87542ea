//! A process that ends while one of its threads is inside a library.

use super::{CudaError, Result, devices, until};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Stands for the destructor of a global that a library makes on first use, long after it was loaded.
extern "C" fn late_destructor() {
    if !matches!(devices(), Err(CudaError::Closed(_))) {
        eprintln!("a library's global was destroyed while calls could still use it");
        std::process::abort();
    }
}

/// Exits while another thread repeats `call`. It aborts unless the SDK stops before the newest handler runs.
pub fn exit_during(call: impl Fn(usize) -> Result<()> + Send + 'static) -> ! {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    call(0).unwrap();
    // SAFETY: the handler does not unwind.
    unsafe { libc::atexit(late_destructor) };
    std::thread::spawn(move || {
        while call(CALLS.load(Relaxed) + 1).is_ok() {
            CALLS.fetch_add(1, Relaxed);
        }
    });
    // The SDK's handler moves ahead within a millisecond of calls, and nothing shows when it has.
    let start = Instant::now();
    until(|| CALLS.load(Relaxed) > 2 && start.elapsed() > Duration::from_millis(300));
    std::process::exit(0)
}
