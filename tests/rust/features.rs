//! What kernels need round them.

use crate::support::*;

fn load(context: &Context) -> Result<Arc<Module>> {
    context.compile(include_str!("../kernels/features.cu"), &[])
}

/// Runs a kernel on `blocks + 1` zeros, and gives what it leaves there.
fn run(kernel: &Kernel, blocks: usize) -> Result<Vec<i32>> {
    let out = kernel.context()?.upload(&vec![0; blocks + 1])?;
    // SAFETY: each kernel here touches at most one int for each block, and one more.
    unsafe { kernel.launch(blocks, 1, &args![&out]) }?;
    out.download()
}

#[test]
fn cpp_names() {
    scenario(|context| {
        let module = load(context)?;
        for (name, expected) in [("put(int*)", 1), ("ops::add", 1), ("width<double>", 8), ("width<char>", 1)] {
            assert_eq!(run(&*module.kernel(name)?, 1)?[0], expected, "{name}");
        }
        refused!(module.kernel("put"), NotFound, "`put(float*)`, `put(int*)`");
        Ok(())
    });
}

#[test]
fn module_variables() {
    scenario(|context| {
        let module = load(context)?;
        module.variable("amount")?.write(&[7])?;
        assert_eq!(elsewhere(|| Ok(run(&*module.kernel("add")?, 2)?)), [7, 7, 0]);
        assert_eq!(module.variable("calls")?.download::<i32>()?, [2]);
        refused!(module.variable("absent"), NotFound, "`amount`, `calls`");
        Ok(())
    });
}

#[test]
fn grid_barrier() {
    scenario(|context| {
        let module = load(context)?;
        let census = module.kernel("census")?;
        assert_eq!(run(&census, 3)?, [3; 4]);
        let most = census.max_active_blocks(1, 0)?;
        refused!(run(&census, most as usize + 1), InvalidArgument, &format!("holds {most}"));

        let add = module.kernel("add")?;
        assert!(!add.is_cooperative());
        assert_eq!(run(&*add.cooperative()?, 2)?, [1, 1, 0]);
        refused!(run(&*add.cooperative()?, 100_000), InvalidArgument, "cooperative");
        Ok(())
    });
}

#[test]
fn empty_grid() {
    scenario(|context| {
        assert_eq!(run(&*load(context)?.kernel("put(int*)")?, 0)?, [0]);
        Ok(())
    });
}
