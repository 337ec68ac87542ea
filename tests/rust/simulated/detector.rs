//! The simulator finds bugs every time, whichever stream happens to run first.

use crate::support::*;

/// Gives what `steps` made the simulator report. They get two streams and 8 bytes of memory.
fn violations(context: &Context, steps: impl Fn(usize, usize, usize)) -> Outcome<Vec<String>> {
    let _inside = context.enter()?;
    let [first, second] = [(); 2].map(|()| cu!(driver(), cuStreamCreate(1) -> out));
    let memory = cu!(driver(), cuMemAllocAsync(8, first) -> out);
    cu!(driver(), must cuStreamSynchronize(first));
    steps(first, second, memory);
    cu!(driver(), must cuCtxSynchronize());
    [first, second].into_iter().for_each(|stream| cu!(driver(), must cuStreamDestroy_v2(stream)));
    Ok(Simulator::new()?.take_violations())
}

fn fill(address: usize, stream: usize) {
    cu!(driver(), must cuMemsetD32Async(address, 1, 1, stream));
}

#[test]
fn unordered_accesses_are_races_only_if_they_overlap() {
    scenario(|context| {
        for _ in 0..20 {
            let found = violations(context, |first, second, memory| (fill(memory, first), fill(memory, second)).0)?;
            assert!(matches!(&found[..], [race] if race.starts_with("race")), "{found:?}");
        }
        assert_eq!(
            violations(context, |first, second, memory| (fill(memory, first), fill(memory + 4, second)).0)?,
            [""; 0]
        );
        let ordered = |first, second, memory| {
            fill(memory, first);
            cu!(driver(), must cuStreamSynchronize(first));
            fill(memory, second);
        };
        assert_eq!(violations(context, ordered)?, [""; 0]);
        Ok(())
    });
}

#[test]
fn a_use_after_free_is_found_whichever_runs_first() {
    scenario(|context| {
        let simulator = Simulator::new()?;
        for late in 0..2 {
            let found = violations(context, |first, second, memory| {
                // SAFETY: both streams outlive this closure.
                let streams = [first, second].map(|raw| unsafe { context.stream_from_raw(raw) }.unwrap());
                streams.iter().for_each(|stream| simulator.hold(stream).unwrap());
                fill(memory, first);
                cu!(driver(), must cuMemFreeAsync(memory, second));
                for stream in [&streams[1 - late], &streams[late]] {
                    simulator.resume(stream).and_then(|()| stream.synchronize()).unwrap();
                }
            })?;
            assert!(matches!(&found[..], [only] if only.starts_with("use after free")), "{found:?}");
        }
        Ok(())
    });
}

#[test]
fn dead_handles_and_the_wrong_context_are_reported() {
    scenario(|context| {
        let foreign = ForeignContext::new();
        let found = violations(context, |first, _, memory| {
            inside(foreign.0, || fill(memory, first));
            assert_eq!([cu!(driver(), cuMemFree_v2(memory)), cu!(driver(), cuMemFree_v2(memory))], [0, 1]);
            assert_eq!(cu!(driver(), cuStreamQuery(0xdead0)), 400);
        })?;
        let kinds: Vec<_> = found.iter().filter_map(|text| text.split(':').next()).collect();
        assert_eq!(kinds, ["wrong context", "double free", "use after free"]);
        Ok(())
    });
}

#[test]
fn a_kernel_that_runs_past_its_buffer_faults_and_is_named() {
    alone(&[], || {
        driver();
        let context = Context::primary(0)?;
        let kernels = Kernels::load(&context)?;
        let buffer = context.alloc(16)?;
        // SAFETY: the simulator stops it at the end of the buffer.
        unsafe { kernels.add.launch(1, 5, &args![&buffer, &buffer, 1, 5]) }?;
        refused!(context.synchronize(), Fatal, "kernel `add`", "past the end of an allocation of 16 bytes");
        Ok(())
    });
}

#[test]
fn ptx_that_the_simulator_cannot_run_is_refused_by_name() {
    scenario(|context| {
        let load = |body: &str, rest: &str| {
            let text = format!(".version 8.0 .target sm_90\n{rest}\n.entry k() {{ .reg .b32 %r<9>; {body} }}");
            context.load_image(text.as_bytes())?.kernel("k")
        };
        refused!(load("wgmma.fence.sync.aligned;", ""), Compile, "`wgmma.fence.sync.aligned`", "line 3");
        refused!(load("add.odd.s32 %r1, %r1, 1;", ""), Compile, "`add.odd.s32`");
        refused!(load("mov.u32 %r9, 1;", ""), Compile, "`%r9`");
        refused!(load(&"{".repeat(1 << 20), ""), Compile, "nest");
        refused!(load(&" ".repeat(33 << 20), ""), Compile, "at most");
        refused!(load(".shared .b8 big[99999999999999];", ""), Compile, "larger");
        refused!(load("call f;", ".func f() { call f; }"), Compile, "recursion");
        let doubling: String =
            (0..40).map(|level| format!(".func f{level}() {{ call f{0}; call f{0}; }}", level + 1)).collect();
        refused!(load("call f0;", &(doubling.replace('\n', "") + ".func f40() { }")), Compile, "statements");
        Ok(())
    });
}
