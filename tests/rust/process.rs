//! What befalls a whole process. Each test has one of its own.

use crate::support::*;

#[test]
fn no_driver() {
    alone(&[("CUSHARE_DRIVER", "/nowhere/libcuda.so.1")], || {
        refused!(Context::primary(0), NoDriver, "install NVIDIA's driver", "CUSHARE_DRIVER=sim");
        refused!(devices(), NoDriver);
        assert!(diagnose()[0].remedy.as_ref().is_some_and(|remedy| remedy.contains("CUSHARE_DRIVER=sim")));
        refused!(use_driver("libm.so.6"), NoDriver, "not a CUDA driver");
        use_driver("sim")?;
        assert_eq!(Context::primary(0)?.upload(&[1])?.download::<i32>()?, [1]);
        Ok(())
    });
}

#[test]
fn reset() {
    alone(&[], || {
        driver();
        let context = Context::primary(0)?;
        let kernels = Arc::new(Kernels::load(&context)?);
        let pipeline = kernels.pipeline(Pipeline::builder(&context).lanes(1))?;
        pipeline.warm_up(&ints(1), false)?;
        let buffer = context.alloc(1 << 30)?;
        let stream = context.stream(0)?;
        let event = context.event(false)?;
        let pinned = context.alloc_pinned(4)?;
        context.synchronize()?;
        drain()?;
        cu!(driver(), must cuDevicePrimaryCtxReset_v2(0));

        let check = || -> Outcome {
            refused!(buffer.fill(0u8), ContextLost, "open it again");
            refused!(stream.synchronize(), ContextLost);
            refused!(event.record(), ContextLost);
            refused!(pinned.write(&[1]), ContextLost);
            refused!(serve(&pipeline, 1, 0), ContextLost);
            refused!(context.enter(), ContextLost);
            Ok(())
        };
        check()?;
        assert_eq!(health().state, Health::ContextLost);
        let again = Context::primary(0)?;
        check()?;
        let in_use = || inside(again.handle().unwrap(), || driver().memory_in_use());
        let before = in_use();
        drop((buffer, stream, event, pinned, pipeline, kernels, context));
        assert_eq!((live_objects(), health().state, stats().destructor_errors), ([0; 8], Health::Healthy, 0));
        assert!(before.saturating_sub(in_use()) >= 1 << 29, "the pool's memory was not released");
        assert!(simulator().is_none_or(|simulator| simulator.take_violations().is_empty()));
        scenario(|context| Ok(serve(&Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context))?, 2, 0)?));
        Ok(())
    });
}

#[test]
fn kernel_fault() {
    alone(&[], || {
        driver();
        let context = Context::primary(0)?;
        let kernels = Arc::new(Kernels::load(&context)?);
        let pipeline = kernels.pipeline(Pipeline::builder(&context).lanes(1))?;
        let store = kernels.module.kernel("store")?;
        let full = kernels.pipeline(Pipeline::builder(&context).lanes(1))?;
        let held = full.lease(ints(1), false)?;
        let stream = context.current_stream()?;
        let stall = Mutex::new(Some(kernels.stall()?));
        // SAFETY: it faults, which is the point, and touches no memory of ours.
        unsafe { store.launch(1, 1, &args![8u64, 1u32]) }?;
        let awaited = Mutex::new(Some(stream.finished()));
        let barrier = Barrier::new(6);
        let errors = on_threads(6, |thread| {
            barrier.wait();
            let outcome = match thread {
                0 => Ok(drop(stall.lock().unwrap().take())).and_then(|()| stream.synchronize()),
                1 => stream.synchronize(),
                2 => pollster::block_on(awaited.lock().unwrap().take().unwrap()),
                3 => pollster::block_on(full.lease_async(ints(1), false)).map(drop),
                _ => (0..).try_for_each(|from| serve(&pipeline, 2, from)),
            };
            refused!(outcome.clone(), Fatal, "ILLEGAL_ADDRESS", "restart the process");
            Ok(outcome.unwrap_err().to_string())
        });
        assert!(errors.iter().all(|error| Some(error) == health().cause.as_ref()) && health().state == Health::Fatal);
        refused!(Context::create(0), Fatal);
        drop((pipeline, full, held, store, stream, kernels));
        assert_eq!((live_objects(), stats().destructor_errors), ([0; 8], 0));
        Ok(())
    });
}

/// Runs `test` in a forked child.
fn in_fork(test: impl FnOnce() -> Outcome) {
    // SAFETY: the child runs only the SDK, whose safety after a fork is what is being tested, and then exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test().unwrap())).is_err().into());
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

#[test]
fn fork() {
    alone(&[], || {
        use_driver(&std::env::var("CUSHARE_DRIVER").unwrap_or("sim".into()))?;
        in_fork(|| Ok(assert_eq!(Context::primary(0)?.upload(&[1])?.download::<i32>()?, [1])));
        let context = Context::primary(0)?;
        let pipeline = Arc::new(Kernels::load(&context)?).pipeline(Pipeline::builder(&context))?;
        std::thread::scope(|scope| {
            let busy = scope.spawn(|| {
                (0..).try_for_each(|from| serve(&pipeline, 2, from).and_then(|()| context.upload(&[1]).map(drop)))
            });
            for _ in 0..10 {
                let buffer = context.upload(&[1])?;
                in_fork(|| {
                    refused!(buffer.download::<i32>(), Forked, "spawn");
                    refused!(serve(&pipeline, 2, 0), Forked);
                    refused!(Context::primary(0), Forked);
                    drop(buffer);
                    pipeline.close();
                    Ok(assert_eq!(health().state, Health::Forked))
                });
            }
            serve(&pipeline, 2, 0)?;
            pipeline.close();
            refused!(busy.join().unwrap(), Closed);
            Ok(())
        })
    });
}

#[test]
fn exit() {
    for _ in 0..3 {
        let output = alone(&[], || {
            driver();
            let context = Arc::new(Context::primary(0)?);
            let pipeline = Arc::new(Arc::new(Kernels::load(&context)?).pipeline(Pipeline::builder(&context))?);
            for _ in 0..3 {
                let pipeline = pipeline.clone();
                let context = context.clone();
                std::thread::spawn(move || while serve(&pipeline, 2, 0).and_then(|()| context.upload(&[1])).is_ok() {});
            }
            until(|| pipeline.stats().unwrap().graph_hits > 20);
            std::process::exit(0)
        });
        assert_eq!(String::from_utf8_lossy(&output.unwrap().stderr), "");
    }
}

#[test]
fn a_fork_after_only_another_library_used_the_driver_says_to_spawn() {
    alone(&[], || {
        driver();
        in_fork(|| {
            refused!(Context::primary(0), Forked, "spawn");
            Ok(assert_eq!(health().state, Health::Forked))
        });
        Ok(())
    });
}
