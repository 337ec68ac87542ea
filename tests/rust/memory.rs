use crate::support::*;

#[test]
fn hand_off() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let buffer = context.upload(&[1, 2])?;
        let copy = context.alloc(8)?;
        let stall = kernels.stall()?;
        kernels.add(&buffer, &buffer, 10)?;
        elsewhere(|| {
            kernels.add(&buffer, &copy, 100)?;
            assert!(!context.current_stream()?.is_done()?);
            drop(stall);
            assert_eq!(copy.download::<i32>()?, [111, 112]);
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn readers_do_not_wait_for_each_other_but_a_writer_waits_for_them() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let weights = context.upload(&[1])?;
        let late = context.alloc(4)?;
        let shared = weights.readonly()?;
        let stall = kernels.stall()?;
        kernels.add(&shared, &late, 1)?;
        elsewhere(|| {
            assert_eq!(shared.download::<i32>()?, [1]);
            refused!(shared.fill(0u8), InvalidArgument, "read-only");
            Ok(weights.fill(9)?)
        });
        drop(stall);
        assert_eq!((late.download::<i32>()?, weights.download::<i32>()?), (vec![2], vec![9]));
        Ok(())
    });
}

#[test]
fn collected_elsewhere() {
    scenario(|context| {
        let foreign = ForeignContext::new();
        let start = live_objects();
        let make = || {
            elsewhere(|| {
                let own = Context::create(0)?;
                let kernels = Arc::new(Kernels::load(context)?);
                let pipeline = kernels.pipeline(Pipeline::builder(context).lanes(1))?;
                pipeline.warm_up(&ints(4), false)?;
                let memory = (context.upload(&[1])?, context.alloc_pinned(4)?, own.upload(&[2])?);
                Ok((context.stream(0)?, context.event(true)?, memory, pipeline.lease(ints(4), false)?, pipeline, own))
            })
        };
        let objects = make();
        assert!(live_objects().iter().zip(start).all(|(now, before)| *now > before));
        drop(objects);
        assert_eq!((live_objects(), current()), (start, 0));
        inside(foreign.0, || {
            drop(make());
            assert_eq!(live_objects(), start);
        });
        Ok(())
    });
}

#[test]
fn closed() {
    scenario(|context| {
        for round in 0..20 {
            let buffer = context.upload(&[round; 4096])?;
            let barrier = Barrier::new(3);
            on_threads(3, |index| {
                barrier.wait();
                match (index > 0)
                    .then(|| buffer.close())
                    .map_or_else(|| buffer.download::<i32>(), |()| Ok(vec![round; 4096]))
                {
                    Err(CudaError::Closed(_)) => {}
                    copied => assert_eq!(copied?, [round; 4096]),
                }
                Ok(())
            });
            refused!(buffer.download::<i32>(), Closed, "buffer was closed");
        }
        let whole = context.upload(&[1, 2, 3])?;
        let stream = context.stream(0)?;
        let kernels = Kernels::load(context)?;
        let view = whole.slice(4, 8)?;
        whole.close();
        stream.close();
        kernels.module.close();
        kernels.add(&view, &view, 1)?;
        assert_eq!(view.download::<i32>()?, [3, 4]);
        refused!(stream.synchronize(), Closed);
        refused!(kernels.module.kernel("add"), Closed);
        Ok(())
    });
}

#[test]
fn in_flight() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let result = context.alloc(4096)?;
        let stall = kernels.stall()?;
        let pinned = context.alloc_pinned(4096)?;
        let staged = context.alloc(4096)?;
        pinned.write(&numbers(1024, 0))?;
        staged.copy_from_pinned(&pinned)?;
        kernels.add(&staged, &result, 1)?;
        drop((pinned, staged));
        let _newcomers = elsewhere(|| {
            let overwrite = |_| {
                let pinned = context.alloc_pinned(4096)?;
                let device = context.upload(&[-1; 1024])?;
                pinned.write(&[-1; 1024]).map(|()| (pinned, device))
            };
            Ok((0..8).map(overwrite).collect::<Result<Vec<_>>>()?)
        });
        drop(stall);
        assert_eq!(result.download::<i32>()?, numbers(1024, 1));
        Ok(())
    });
}

#[test]
fn raw_pointer() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let buffer = context.upload(&[5])?;
        let copy = context.alloc_pinned(4)?;
        let (raw, theirs) = foreign_stream(context)?;
        let address = buffer.address()?;
        let target = copy.address()?;
        let stall = theirs.enter().and_then(|_inside| kernels.stall())?;
        buffer.use_on(&theirs)?;
        inside(context.handle()?, || cu!(driver(), must cuMemcpyDtoHAsync_v2(target, address, 4, raw)));
        buffer.use_on(&theirs)?;
        drop(buffer);
        let others = (0..32).map(|_| context.upload(&[-1])).collect::<Result<Vec<_>>>()?;
        assert!(others.iter().all(|other| other.address().unwrap() != address));
        drop(stall);
        cu!(driver(), must cuStreamSynchronize(raw));
        cu!(driver(), must cuStreamDestroy_v2(raw));
        assert_eq!(copy.with_bytes(|bytes| bytes.to_vec())?, 5i32.to_ne_bytes());
        Ok(())
    });
}

#[test]
fn out_of_memory() {
    scenario(|_| {
        let context = Context::create(0)?;
        context.set_memory_limit(Some(3 << 20))?;
        for _ in 0..20 {
            elsewhere(|| Ok(context.alloc(2 << 20)?.fill(1u8)?));
        }
        let _held = context.alloc(2 << 20)?;
        refused!(context.alloc(2 << 20), OutOfMemory, "2097152", "3145728");
        context.set_memory_limit(None)?;
        for size in [1 << 50, usize::MAX] {
            refused!(context.alloc(size), OutOfMemory, &size.to_string());
            refused!(context.alloc_pinned(size), OutOfMemory);
        }
        assert_eq!((context.upload(&[1])?.download::<i32>()?, context.health()?.state), (vec![1], Health::Healthy));
        Ok(())
    });
}

#[test]
fn copies_go_every_way_and_keep_within_bounds() {
    scenario(|context| {
        let other = Context::create(0)?;
        let data = numbers(3 << 20, 0);
        let here = context.upload(&data)?;
        let there = other.alloc(12 << 20)?;
        let pinned = context.alloc_pinned(16)?;
        there.copy_from(&here)?;
        assert!(there.download::<i32>()? == data);
        let part = here.slice(8, 16)?;
        part.slice(4, 4)?.fill(0x0101u16)?;
        part.copy_to_pinned(&pinned)?;
        let mut out = [0; 4];
        pinned.read(&mut out)?;
        assert_eq!(out, [2, 0x0101_0101, 4, 5]);
        assert_eq!(context.upload::<i32>(&[])?.download::<i32>()?, [0; 0]);

        refused!(part.write(&[0; 5]), InvalidArgument, "past the end");
        refused!(part.copy_from(&here), InvalidArgument, "past the end");
        refused!(part.slice(usize::MAX, 2), InvalidArgument);
        refused!(part.read(&mut [0; 3]), InvalidArgument, "16 bytes");
        refused!(part.copy_from(&*here.slice(12, 16)?), InvalidArgument, "overlap");
        refused!(part.fill(1u64), InvalidArgument);
        refused!(part.with_layout(Layout::of::<i32>(&[usize::MAX, 2])), TooLarge);
        Ok(())
    });
}

#[test]
fn a_declared_write_outlasts_a_read_only_view() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let buffer = context.upload(&[1])?;
        let stream = context.stream(0)?;
        let address = buffer.address()?;
        let raw = stream.handle()?;
        let copy = context.alloc(4)?;
        buffer.use_on(&stream)?;
        let view = buffer.readonly()?;
        let stall = stream.enter().and_then(|_inside| kernels.stall())?;
        inside(context.handle()?, || cu!(driver(), must cuMemsetD32Async(address, 7, 1, raw)));
        copy.copy_from(&view)?;
        drop(stall);
        Ok(assert_eq!(copy.download::<i32>()?, [7]))
    });
}

#[test]
fn a_copy_does_not_keep_another_context_alive() {
    scenario(|context| {
        let weights = context.upload(&[1])?;
        let before = live_objects();
        Context::create(0)?.alloc(4)?.copy_from(&weights)?;
        Ok(assert_eq!(live_objects(), before))
    });
}
