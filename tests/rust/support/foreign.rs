//! Playing another CUDA library.

use crate::driver::{Driver, cu};
use std::sync::LazyLock;

/// Chooses the driver for the SDK too.
pub fn driver() -> &'static Driver {
    static DRIVER: LazyLock<Driver> = LazyLock::new(|| {
        let choice = std::env::var("CUSHARE_DRIVER").unwrap_or("sim".into());
        cushare::use_driver(&choice).unwrap();
        let driver = Driver::open(&if choice == "sim" { cushare::simulator_path().unwrap() } else { choice }).unwrap();
        cu!(driver, must cuInit(0));
        driver
    });
    &DRIVER
}

/// The thread's current context, or 0.
pub fn current() -> usize {
    cu!(driver(), cuCtxGetCurrent() -> out)
}

pub fn push(context: usize) {
    cu!(driver(), must cuCtxPushCurrent_v2(context));
}

pub fn pop() -> usize {
    cu!(driver(), cuCtxPopCurrent_v2() -> out)
}

/// The flags of a device's primary context, and whether it is active.
pub fn primary_state(device: i32) -> (u32, bool) {
    let mut flags = 0;
    let mut active = 0;
    cu!(driver(), must cuDevicePrimaryCtxGetState(device, &mut flags, &mut active));
    (flags, active != 0)
}

/// Runs `work` with a context pushed by hand.
pub fn inside<T>(context: usize, work: impl FnOnce() -> T) -> T {
    push(context);
    let result = work();
    assert_eq!(pop(), context);
    result
}

/// A non-primary context that is not current.
pub struct ForeignContext(pub usize);

impl ForeignContext {
    pub fn new() -> Self {
        cu!(driver(), cuCtxCreate_v2(0, 0) -> out);
        Self(pop())
    }
}

impl Drop for ForeignContext {
    fn drop(&mut self) {
        cu!(driver(), cuCtxDestroy_v2(self.0));
    }
}

/// Another library's stream, and the SDK's view of it. The stream is destroyed by hand.
pub fn foreign_stream(context: &cushare::Context) -> cushare::Result<(usize, std::sync::Arc<cushare::Stream>)> {
    let raw = inside(context.handle()?, || cu!(driver(), cuStreamCreate(1) -> out));
    // SAFETY: tests destroy it only after their last use of the result.
    Ok((raw, unsafe { context.stream_from_raw(raw) }?))
}

/// Reads one int of device memory. A context must be current.
pub fn peek(address: usize) -> i32 {
    let mut value = 0;
    cu!(driver(), must cuMemcpyDtoH_v2(&raw mut value as usize, address, 4));
    value
}
