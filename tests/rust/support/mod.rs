//! The frame round every test, and helpers.

mod exiting;
mod foreign;
mod logging;
mod models;
mod ragged;
mod unseen;

pub(crate) use crate::driver::cu;
pub use cushare::*;
pub use exiting::*;
pub use foreign::*;
pub use logging::*;
pub use models::*;
pub use ragged::*;
pub use std::sync::{Arc, Barrier, Mutex};
pub use unseen::*;

use std::process::{self, Command};
use std::sync::PoisonError;

pub type Outcome<T = ()> = std::result::Result<T, BodyError>;

pub const KERNELS: &str = include_str!("../../kernels/kernels.ptx");
const ALONE: &str = "CUSHARE_TEST_ALONE";

pub fn simulator() -> Option<Simulator> {
    driver();
    Simulator::new().ok()
}

pub fn live_objects() -> [usize; 8] {
    drain().unwrap();
    let now = stats();
    [now.contexts, now.streams, now.events, now.buffers, now.pinned_buffers, now.modules, now.pipelines, now.graphs]
}

/// Runs a test on a new thread with the process to itself. It must leave no object alive and no violation, and no
/// destructor may fail.
pub fn scenario(test: impl FnOnce(&Context) -> Outcome + Send) {
    assert_eq!(scenario_with_failures(test), 0, "destructors failed");
}

/// The same, for a test that makes the driver fail. It gives the count of failures in destructors.
pub fn scenario_with_failures(test: impl FnOnce(&Context) -> Outcome + Send) -> usize {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let violations = || simulator().map(|simulator| simulator.take_violations()).unwrap_or_default();
    // What an earlier test left when it failed is not this one's fault.
    let before = live_objects();
    violations();
    let earlier_failures = stats().destructor_errors;
    elsewhere(|| {
        test(&Context::primary(0)?)?;
        assert_eq!(current(), 0, "a context was left current");
        Ok(())
    });
    assert_eq!(live_objects(), before, "objects were left alive");
    assert_eq!(violations(), [""; 0]);
    stats().destructor_errors - earlier_failures
}

/// Runs a test in a process of its own, with these variables set. In that process it gives none.
pub fn alone<F: FnOnce() -> Outcome>(variables: &[(&str, &str)], test: F) -> Option<process::Output> {
    if std::env::var_os(ALONE).is_some() {
        test().unwrap();
        return None;
    }
    let name = std::any::type_name::<F>().trim_start_matches("rust::").trim_end_matches("::{{closure}}");
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output =
        command.args([name, "--exact", "--nocapture"]).env(ALONE, "1").envs(variables.to_vec()).output().unwrap();
    let [out, error] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains("running 1 test"), "{}\n{out}\n{error}", output.status);
    Some(output)
}

/// Runs `work` on a new thread, and waits until that thread has wholly ended.
pub fn elsewhere<T: Send>(work: impl FnOnce() -> Outcome<T> + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap().unwrap())
}

pub fn on_threads<T: Send>(count: usize, work: impl Fn(usize) -> Outcome<T> + Sync) -> Vec<T> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index).unwrap())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Waits for another thread to reach a state that can only be polled.
pub fn until(mut condition: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed().as_secs() < 60, "the state was never reached");
        std::thread::yield_now();
    }
}

/// Polls a future once. Nothing wakes it afterwards.
pub fn is_pending(future: std::pin::Pin<&mut impl Future>) -> bool {
    future.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending()
}

/// Asserts that a call fails with this variant, and with a message that has each of these words.
#[macro_export]
macro_rules! refused {
    ($call:expr, $variant:ident $(, $word:expr)*) => {
        match $call.map(drop) {
            Err(error @ cushare::CudaError::$variant { .. }) => {
                let _message = error.to_string();
                $(assert!(_message.contains($word), "{_message}");)*
            }
            other => panic!("expected {}, but got {other:?}", stringify!($variant)),
        }
    };
}
pub use refused;

/// The test kernels, with safe wrappers that take their bounds from the buffers.
pub struct Kernels {
    pub module: Arc<Module>,
    pub add: Arc<Kernel>,
    gate: Arc<Kernel>,
}

impl Kernels {
    pub fn load(context: &Context) -> Result<Self> {
        let module = context.load_image(KERNELS.as_bytes())?;
        Ok(Self { add: module.kernel("add")?, gate: module.kernel("gate")?, module })
    }

    pub fn add(&self, input: &Buffer, output: &Buffer, amount: i32) -> Result<()> {
        let count = input.nbytes().min(output.nbytes()) / 4;
        // SAFETY: `add` touches `count` ints of each.
        unsafe { self.add.launch(count.div_ceil(64), 64, &args![input, output, amount, count as i32]) }
    }

    /// Stalls the current stream until the result is dropped.
    pub fn stall(&self) -> Result<Stall> {
        let word = self.gate.context()?.alloc_pinned(4)?;
        word.write(&[0u32])?;
        // SAFETY: `gate` reads one word.
        unsafe { self.gate.launch(1, 1, &args![&word]) }?;
        Ok(Stall(word))
    }

    /// A pipeline that adds 10 to each int.
    pub fn pipeline(self: &Arc<Self>, builder: PipelineBuilder) -> Result<Pipeline> {
        let kernels = self.clone();
        builder.build(move |lane| Ok(kernels.add(&*lane.input()?, &*lane.output()?, 10)?))
    }
}

pub struct Stall(Arc<PinnedBuffer>);

impl Drop for Stall {
    fn drop(&mut self) {
        // SAFETY: the buffer is open, and holds one aligned word.
        unsafe { (self.0.address().unwrap() as *mut u32).write_volatile(1) };
    }
}

pub fn numbers(count: usize, from: i32) -> Vec<i32> {
    (from..).take(count).collect()
}

/// Runs a request through a pipeline that adds 10, and checks the result.
pub fn serve(pipeline: &Pipeline, count: usize, from: i32) -> Result<()> {
    let mut out = vec![0; count];
    pipeline.run(&numbers(count, from), &[count], &mut out)?;
    assert_eq!(out, numbers(count, from + 10));
    Ok(())
}

pub fn ints(count: usize) -> Signature {
    Signature { inputs: vec![Layout::of::<i32>(&[count])], outputs: vec![Layout::of::<i32>(&[count])] }
}
