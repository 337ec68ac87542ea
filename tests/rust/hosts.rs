//! The SDK as a guest of a runtime and an operating system.

use crate::support::*;
use std::pin::pin;
use std::sync::mpsc;
use std::task::{Wake, Waker};

/// Says that it was woken, and then panics.
struct PanickingWaker(mpsc::Sender<()>);

impl Wake for PanickingWaker {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
        std::panic::resume_unwind(Box::new("a waker's panic"));
    }
}

fn panicking_waker() -> (Waker, mpsc::Receiver<()>) {
    let (sender, woken) = mpsc::channel();
    (Arc::new(PanickingWaker(sender)).into(), woken)
}

#[test]
fn a_wakers_panic_fails_no_other_wait() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let stream = context.current_stream()?;
        let stall = kernels.stall()?;
        let (waker, woken) = panicking_waker();
        let mut first = pin!(stream.finished());
        assert!(first.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
        drop(stall);
        woken.recv()?;
        Ok(pollster::block_on(stream.finished())?)
    });
}

#[test]
fn a_wakers_panic_loses_no_lane() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(1))?;
        let lease = pipeline.lease(ints(1), false)?;
        let (waker, woken) = panicking_waker();
        {
            let mut waiting = pin!(pipeline.lease_async(ints(1), false));
            assert!(waiting.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
            drop(lease);
            woken.recv()?;
        }
        Ok(serve(&pipeline, 2, 0)?)
    });
}

#[test]
fn reused_stream() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let stalled = context.current_stream()?;
        let waiter = context.stream(0)?;
        let _stall = kernels.stall()?;
        waiter.wait_stream(&stalled)?;
        drop(waiter);
        assert!(context.stream(0)?.is_done()?);
        Ok(())
    });
}

#[test]
fn a_forked_child_does_not_get_pinned_memory() {
    scenario(|context| {
        let pinned = context.alloc_pinned(1 << 20)?;
        let address = pinned.address()?;
        let holds_it = |line: &str| {
            let range = line.split(' ').next().and_then(|range| range.split_once('-'));
            let bound = |text| usize::from_str_radix(text, 16).unwrap();
            range.is_some_and(|(start, end)| (bound(start)..bound(end)).contains(&address))
        };
        let mappings = std::fs::read_to_string("/proc/self/smaps")?;
        let flags = mappings.lines().skip_while(|line| !holds_it(line)).find(|line| line.starts_with("VmFlags"));
        assert!(flags.unwrap().split(' ').any(|flag| flag == "dc"), "{flags:?}");
        Ok(())
    });
}

#[test]
fn pinned_bytes_never_change_while_they_are_lent_out() {
    scenario(|context| {
        const WORDS: usize = 1024;
        let pinned = context.alloc_pinned(4 * WORDS)?;
        pinned.write(&[0; WORDS])?;
        let sources = [context.upload(&[1; WORDS])?, context.upload(&[2; WORDS])?];
        on_threads(2, |thread| {
            for round in 0..500 {
                if thread == 0 {
                    sources[round % 2].copy_to_pinned(&pinned)?;
                    continue;
                }
                pinned.with_bytes(|bytes| {
                    bytes.fill(9);
                    std::thread::yield_now();
                    assert!(std::hint::black_box(bytes).iter().all(|&byte| byte == 9));
                })?;
            }
            Ok(())
        });
        Ok(())
    });
}
