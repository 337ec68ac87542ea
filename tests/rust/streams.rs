use crate::support::*;
use std::task::{Poll, Waker};

#[test]
fn stream_per_thread() {
    scenario(|context| {
        let own = context.current_stream()?.handle()?;
        assert_eq!(context.current_stream()?.handle()?, own);
        assert_ne!(elsewhere(|| Ok(context.current_stream()?.handle()?)), own);
        let detour = if devices()?.len() > 1 { Context::primary(1)? } else { Context::create(0)? };
        detour.enter().and_then(|_inside| detour.upload(&[1]))?;
        assert_ne!(detour.current_stream()?.handle()?, own);
        assert_eq!((context.current_stream()?.handle()?, context.thread_stream(0)?.handle()?), (own, own));
        assert!(context.thread_stream(2)? == context.thread_stream(2)? && context.thread_stream(2)?.handle()? != own);
        refused!(context.thread_stream(1024), TooLarge);
        Ok(())
    });
}

#[test]
fn stream_per_task() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let usual = context.current_stream()?;
        let task = async |amount: i32| -> Outcome {
            let stream = context.stream(0)?;
            let buffer = context.upload(&[0])?;
            let work = async {
                for _ in 0..3 {
                    kernels.add(&buffer, &buffer, amount)?;
                    stream.finished().await?;
                    assert_eq!(context.current_stream()?, stream);
                }
                assert_eq!(buffer.download::<i32>()?, [3 * amount]);
                Ok(())
            };
            stream.in_task(work).await?
        };
        let mut tasks = vec![Box::pin(task(1)), Box::pin(task(2))];
        pollster::block_on(std::future::poll_fn(|waker| {
            tasks.retain_mut(|task| task.as_mut().poll(waker).map(Result::unwrap).is_pending());
            assert_eq!(context.current_stream().unwrap(), usual);
            if tasks.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        }));
        Ok(())
    });
}

#[test]
fn events_order_and_time_work() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let other = context.stream(-100)?;
        assert!(other.priority()? < 0);
        let [start, end, untimed] = [context.event(true)?, context.event(true)?, context.event(false)?];
        refused!(start.elapsed_ms(&end), InvalidArgument, "recorded");
        start.record()?;
        let stall = kernels.stall()?;
        end.record()?;
        other.wait_event(&end)?;
        other.record(&untimed)?;
        let mut waiting = std::pin::pin!(untimed.finished());
        assert!(waiting.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop())).is_pending());
        assert!(!end.is_done()? && !other.is_done()? && !untimed.is_done()?);
        drop(stall);
        pollster::block_on(waiting)?;
        assert!(end.is_done()? && start.elapsed_ms(&end)? > 0.0);
        refused!(start.elapsed_ms(&untimed), InvalidArgument, "timing");
        Ok(())
    });
}

#[test]
fn borrowed_stream() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let buffer = context.upload(&[1, 2])?;
        let (raw, borrowed) = foreign_stream(context)?;
        let stall = borrowed
            .enter()
            .and_then(|_inside| kernels.stall().and_then(|stall| kernels.add(&buffer, &buffer, 5).map(|()| stall)))?;
        cu!(driver(), must cuStreamDestroy_v2(raw));
        kernels.add(&buffer, &buffer, 10)?;
        drop(stall);
        assert_eq!(buffer.download::<i32>()?, [16, 17]);
        Ok(context.synchronize()?)
    });
}

#[test]
fn rotating_threads() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(2))?;
        let request = |index| {
            elsewhere(|| {
                assert_eq!(context.upload(&[index; 256])?.download::<i32>()?, [index; 256]);
                Ok(serve(&pipeline, 8, index)?)
            })
        };
        (0..10).for_each(request);
        let before = stats();
        (0..10_000).for_each(request);
        drain()?;
        let after = stats();
        assert!(
            after.driver_streams <= before.driver_streams + 1 && after.pool_bytes <= before.pool_bytes,
            "{after:?}"
        );
        assert!(after.pinned_bytes <= before.pinned_bytes + (1 << 20), "{before:?} {after:?}");
        Ok(())
    });
}

#[test]
fn long_wait() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let pipeline = kernels.pipeline(Pipeline::builder(context))?;
        let slow = context.stream(0)?;
        let stall = slow.enter().and_then(|_inside| kernels.stall())?;
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| slow.synchronize());
            for index in 0..50 {
                serve(&pipeline, 1 + index % 5, 0)?;
                drop((context.upload(&[1])?, context.alloc_pinned(8)?, context.event(false)?));
            }
            drain()?;
            assert!(!waiter.is_finished() && !slow.is_done()?);
            drop(stall);
            Ok(waiter.join().unwrap()?)
        })
    });
}
