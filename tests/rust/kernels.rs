use crate::support::*;

/// Launches a test kernel on one thread.
fn launch(kernel: &Kernel, arguments: &[Arg]) -> Result<()> {
    // SAFETY: every launch here is refused, or keeps to one element of its buffers.
    unsafe { kernel.launch(1, 1, arguments) }
}

#[test]
fn wrong_context() {
    scenario(|context| {
        let other = Context::create(0)?;
        let kernels = Kernels::load(context)?;
        let buffer = context.upload(&[1])?;
        let [ours, theirs] = [context.handle()?, other.handle()?].map(|handle| format!("{handle:#x}"));
        refused!(
            other.stream(0)?.enter().and_then(|_inside| kernels.add(&buffer, &buffer, 1)),
            WrongContext,
            &ours,
            &theirs
        );
        refused!(kernels.add(&buffer, &*other.alloc(4)?, 1), WrongContext, "argument 2", &ours, &theirs);
        refused!(context.set_current_stream(&*other.stream(0)?), WrongContext, &ours, &theirs);
        Ok(())
    });
}

#[test]
fn wrong_arguments() {
    scenario(|context| {
        let scale = Kernels::load(context)?.module.kernel("scale")?;
        let data = context.upload(&[1f32])?;
        assert_eq!(scale.parameter_sizes(), [8, 4, 4]);
        refused!(launch(&scale, &args![&data, 2f32]), InvalidArgument, "`scale`", "argument 3 is missing");
        refused!(launch(&scale, &args![&data, 2f32, 1, 1]), InvalidArgument, "`scale`", "argument 4");
        refused!(launch(&scale, &args![&data, 2f64, 1]), InvalidArgument, "`scale`", "argument 2", "8-byte float");
        refused!(launch(&scale, &args![&data, 2, 1]), InvalidArgument, "argument 2", "a float");
        refused!(
            launch(&scale, &[(&data).into(), 2f32.into(), Arg::Integer(1 << 31)]),
            InvalidArgument,
            "does not fit"
        );
        for (grid, block) in [(1, 0), (1, 2048), (-1, 1)] {
            // SAFETY: it is refused.
            refused!(unsafe { scale.launch(grid, block, &args![&data, 2f32, 1]) }, InvalidArgument, "`scale`");
        }
        assert_eq!(data.download::<f32>()?, [1.0]);
        launch(&scale, &[(&data).into(), 2f32.into(), Arg::Integer(1)])?;
        assert_eq!(data.download::<f32>()?, [2.0]);
        Ok(())
    });
}

#[test]
fn dynamic_shared_memory_goes_up_to_the_devices_limit() {
    scenario(|context| {
        let reverse = Kernels::load(context)?.module.kernel("reverse")?;
        let data = context.upload(&numbers(100, 0))?;
        // SAFETY: `reverse` touches one int for each thread, there and in shared memory.
        let launch = |shared_bytes| unsafe { reverse.launch_shared(1, 100, shared_bytes, &args![&data]) };
        [400, 60 << 10, 400].into_iter().try_for_each(launch)?;
        assert!(data.download::<i32>()?.into_iter().eq((0..100).rev()));
        refused!(launch(1 << 20), TooLarge, "1048576");
        Ok(())
    });
}

#[test]
fn bad_code_is_refused_with_its_cause() {
    scenario(|context| {
        refused!(context.load_image(KERNELS.replace("ret;", "nonsense;").as_bytes()), Compile, "nonsense");
        refused!(context.load_image(b"just some text"), Compile, "not PTX");
        refused!(context.load_image(b"\x7fELF\x02\x01"), Compile, "cut off");
        refused!(context.load_file("/nowhere/a.ptx"), NotFound, "/nowhere/a.ptx");
        refused!(Kernels::load(context)?.module.kernel("absent"), NotFound, "`absent`", "`scale`");
        refused!(context.compile("__global__ void k() { oops }", &[]), Compile, "oops");
        Ok(())
    });
}
