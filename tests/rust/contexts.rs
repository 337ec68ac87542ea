use crate::support::*;
use std::collections::HashSet;

#[test]
fn shared_context() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let barrier = Barrier::new(8);
        let seen = on_threads(8, |index| {
            let _inside = Context::primary(0)?.enter()?;
            let handles = (current(), context.current_stream()?.handle()?);
            barrier.wait();
            let buffer = context.upload(&numbers(1 + 37 * index, 0))?;
            kernels.add(&buffer, &buffer, index as i32)?;
            assert_eq!(buffer.download::<i32>()?, numbers(1 + 37 * index, index as i32));
            Ok(handles)
        });
        let (contexts, streams): (HashSet<_>, HashSet<_>) = seen.into_iter().unzip();
        assert_eq!((contexts, streams.len()), ([context.handle()?].into(), 8));
        Ok(())
    });
}

#[test]
fn bare_thread() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        elsewhere(|| {
            let input = context.upload(&[1, 2])?;
            let output = context.alloc(8)?;
            kernels.add(&input, &output, 5)?;
            assert_eq!((output.download::<i32>()?, current()), (vec![6, 7], 0));
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn guard_binds() {
    scenario(|context| {
        let guard = context.enter()?;
        assert_eq!(current(), context.handle()?);
        assert_eq!(current_context()?.as_deref(), Some(context));
        drop(guard);
        assert_eq!((current(), current_context()?), (0, None));
        Ok(())
    });
}

#[test]
fn foreign_restored() {
    scenario(|context| {
        let lower = ForeignContext::new();
        let upper = ForeignContext::new();
        push(lower.0);
        push(upper.0);
        drop(context.enter()?);
        assert_eq!(current(), upper.0);
        let failing = || context.enter().and_then(|_inside| context.alloc(4)?.write(&[0u8; 5]));
        refused!(failing(), InvalidArgument);
        assert_eq!(current(), upper.0);
        let panicking = || context.enter().map(|_inside| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
        assert_eq!([pop(), pop(), current()], [upper.0, lower.0, 0]);
        Ok(())
    });
}

#[test]
fn nested_guards() {
    scenario(|first| {
        let second = Context::create(0)?;
        let mut open = Vec::new();
        for context in [first, &second, &second, first] {
            open.push((current(), context.enter()?));
            assert_eq!(current(), context.handle()?);
        }
        while let Some((before, guard)) = open.pop() {
            drop(guard);
            assert_eq!(current(), before);
        }
        Ok(())
    });
}

#[test]
fn preserve_only() {
    scenario(|context| {
        let earlier = ForeignContext::new();
        let other = context.handle()?;
        let switches: [&dyn Fn(); 4] = [
            &|| cu!(driver(), must cuCtxSetCurrent(other)),
            &|| cu!(driver(), must cuCtxSetCurrent(0)),
            &|| push(other),
            &|| (push(other), push(other)).0,
        ];
        for switch in switches {
            let check = || {
                let before = current();
                let guard = preserve_context().unwrap();
                assert_eq!(current(), before);
                switch();
                drop(guard);
                assert_eq!(current(), before);
            };
            check();
            inside(earlier.0, check);
            inside(earlier.0, || inside(earlier.0, check));
            assert_eq!(current(), 0);
        }
        Ok(())
    });
}

#[test]
fn no_device() {
    alone(&[("CUSHARE_DRIVER", "/nowhere/libcuda.so.1")], || {
        let _guards = (device(None)?, device(Some(-1))?, preserve_context()?);
        refused!(device(Some(0)), NoDriver);
        Ok(())
    });
}

#[test]
fn the_device_guard_changes_the_context_only_for_a_device() {
    scenario(|context| {
        let foreign = ForeignContext::new();
        inside(foreign.0, || -> Outcome {
            assert_eq!(device(Some(-1)).map(|_inside| current())?, foreign.0);
            assert_eq!(device(Some(0)).map(|_inside| current())?, context.handle()?);
            assert_eq!(require_context().map(|_inside| current())?, foreign.0);
            Ok(())
        })?;
        assert_eq!(require_context().map(|_inside| current())?, context.handle()?);
        refused!(Context::primary(99), NoDevice, "no device 99");
        refused!(device(Some(-2)), NoDevice);
        Ok(())
    });
}

#[test]
fn borrowed_context() {
    scenario(|_| {
        let owner = ForeignContext::new();
        // SAFETY: it is destroyed only after the drain below.
        let context = unsafe { Context::from_raw(owner.0) }?;
        on_threads(2, |index| {
            let buffer = context.upload(&[1, 2])?;
            Kernels::load(&context)?.add(&buffer, &buffer, index as i32)?;
            assert_eq!(buffer.download::<i32>()?, numbers(2, 1 + index as i32));
            Ok(())
        });
        drop(context);
        drain()?;
        inside(owner.0, || {
            let memory = cu!(driver(), cuMemAlloc_v2(4) -> out);
            cu!(driver(), must cuMemsetD32Async(memory, 7, 1, 0));
            assert_eq!(peek(memory), 7);
        });
        Ok(())
    });
}

#[test]
fn no_stray_context() {
    alone(&[], || {
        driver();
        // With one device, a context of our own stands in for the second.
        let context = if devices()?.len() > 1 { Context::primary(1)? } else { Context::create(0)? };
        let kernels = Kernels::load(&context)?;
        let buffer = context.upload(&[1])?;
        kernels.add(&buffer, &buffer, 1)?;
        assert_eq!(buffer.download::<i32>()?, [2]);
        elsewhere(move || Ok(drop((kernels, buffer))));
        drain()?;
        assert_eq!((health().state, primary_state(0).1, current()), (Health::Healthy, false, 0));
        Ok(())
    });
}

#[test]
fn never_left() {
    scenario(|context| {
        let foreign = ForeignContext::new();
        inside(foreign.0, || elsewhere(|| Ok(std::mem::forget((context.enter()?, context.stream(0)?.enter()?)))));
        assert_eq!(context.upload(&[3])?.download::<i32>()?, [3]);
        Ok(())
    });
}

#[test]
fn out_of_order() {
    scenario(|context| {
        let other = Context::create(0)?;
        let before = context.current_stream()?;
        let first = context.stream(0)?.enter()?;
        let second = other.enter()?;
        drop(first);
        assert_eq!(current(), other.handle()?);
        drop(second);
        assert_eq!((current(), context.current_stream()?), (0, before));
        Ok(())
    });
}

#[test]
fn good_neighbour() {
    alone(&[], || {
        let theirs = cu!(driver(), cuDevicePrimaryCtxRetain(0) -> out);
        let memory = inside(theirs, || cu!(driver(), cuMemAlloc_v2(4) -> out));
        let before = primary_state(0);
        inside(theirs, || cu!(driver(), must cuMemsetD32Async(memory, 42, 1, 0)));
        scenario(|context| {
            assert_eq!(context.handle()?, theirs);
            Ok(serve(&Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context))?, 3, 0)?)
        });
        assert_eq!((inside(theirs, || peek(memory)), primary_state(0)), (42, before));
        Ok(())
    });
}

#[test]
fn guards_that_always_overlap_do_not_deepen_the_stack() {
    scenario(|context| {
        let other = Context::create(0)?;
        let foreign = ForeignContext::new();
        let mut random = fastrand::Rng::with_seed(1);
        let stack = || {
            let all: Vec<_> = std::iter::from_fn(|| (current() != 0).then(pop)).collect();
            all.iter().rev().for_each(|&context| push(context));
            all
        };
        let mut play = || -> Outcome {
            let mut open = Vec::new();
            let beneath = stack();
            for _ in 0..300 {
                let guard =
                    [context, &other].get(random.usize(..3)).map_or_else(preserve_context, |chosen| chosen.enter())?;
                open.push((current(), guard));
                if open.len() > 4 {
                    drop(open.remove(random.usize(..open.len())));
                }
                let ours = open.iter().rev().map(|(context, _)| *context).filter(|&context| context != 0);
                assert_eq!(stack(), ours.chain(beneath.clone()).collect::<Vec<_>>());
            }
            drop(open);
            Ok(assert_eq!(stack(), beneath))
        };
        play().and_then(|()| inside(foreign.0, play))
    });
}
