//! The tests that need two devices, or the simulator's controls.

mod detector;
mod encoder_devices;
mod graph_property;
mod onnx;
mod property;
mod sweep;

use crate::support::*;

#[test]
fn the_simulator_answers_as_real_gpus_do() {
    for (gpu, count) in [("h100", 152), ("h200", 23)] {
        let facts = format!("tests/driver-facts/{gpu}.json");
        let probe = ["tests/driver-facts/probe.py", "--check", &facts, "--lib"];
        let output = std::process::Command::new("python3").args(probe).arg(simulator_path().unwrap()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{count} passed, 0 failed\n"));
    }
}

#[test]
fn nested_guards_of_two_devices() {
    scenario(|first| {
        let second = Context::primary(1)?;
        let outer = device(Some(0))?;
        assert_eq!(device(Some(1)).map(|_inside| current())?, second.handle()?);
        assert_eq!(current(), first.handle()?);
        drop(outer);
        Ok(())
    });
}

#[test]
fn staying_on_one_stream_costs_no_extra_driver_call() {
    scenario(|context| {
        let simulator = Simulator::new()?;
        let kernels = Kernels::load(context)?;
        let buffer = context.alloc(4)?;
        let _inside = context.enter()?;
        let names = ["cuEventRecord", "cuStreamWaitEvent", "cuCtxPushCurrent_v2", "cuLaunchKernel"];
        drain()?;
        let before = names.map(|name| simulator.call_count(name).unwrap());
        (0..100).try_for_each(|_| kernels.add(&buffer, &buffer, 1))?;
        assert_eq!(
            names.map(|name| simulator.call_count(name).unwrap()),
            [before[0], before[1], before[2], before[3] + 100]
        );
        Ok(())
    });
}

#[test]
fn a_full_device_takes_back_what_was_dropped() {
    alone(&[], || {
        scenario(|context| {
            Simulator::new()?.set_device_memory(0, 3 << 20)?;
            (0..10).for_each(|_| elsewhere(|| Ok(context.alloc(2 << 20)?.fill(1u8)?)));
            let _held = context.alloc(2 << 20)?;
            refused!(context.alloc(2 << 20), OutOfMemory, "1048576 of 3145728 bytes free");
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn a_failure_in_a_destructor_is_counted_and_tried_again() {
    let failures = scenario_with_failures(|context| {
        let simulator = Simulator::new()?;
        let event = context.event(false)?;
        let errors = stats().destructor_errors;
        let events = simulator.counts().events;
        simulator.fail_call("cuEventDestroy_v2", 1, 999)?;
        drop(event);
        drain()?;
        assert_eq!((stats().destructor_errors, simulator.counts().events), (errors + 1, events - 1));
        refused!(simulator.fail_call("cuNothing", 1, 999), NotFound);
        Ok(())
    });
    assert_eq!(failures, 1);
}

#[test]
fn a_backlog_of_uploads_waits_and_pins_no_more() {
    scenario(|context| {
        let simulator = Simulator::new()?;
        let data = vec![7u8; 4 << 20];
        let buffer = context.alloc(data.len())?;
        let stream = context.stream(0)?;
        context.trim()?;
        let pinned_before = stats().pinned_bytes;
        simulator.hold(&stream)?;
        let copies = || simulator.call_count("cuMemcpyHtoDAsync_v2").unwrap();
        let copies_before = copies();
        on_threads(2, |thread| {
            if thread == 0 {
                let _inside = stream.enter()?;
                return Ok((0..20).try_for_each(|_| buffer.write(&data))?);
            }
            until(|| copies() >= copies_before + 16);
            // A writer that did not wait would have gone on by the time that its event had been polled this often.
            let queries = || simulator.call_count("cuEventQuery").unwrap();
            let queries_before = queries();
            until(|| queries() > queries_before + 5000 || copies() > copies_before + 16);
            let pinned = stats().pinned_bytes - pinned_before;
            simulator.resume(&stream)?;
            assert_eq!(pinned, 64 << 20);
            Ok(())
        });
        assert_eq!(buffer.download::<u8>()?, data);
        Ok(context.trim()?)
    });
}

#[test]
fn a_probe_that_fails_is_not_healthy() {
    scenario(|context| {
        context.health()?;
        drain()?;
        Simulator::new()?.fail_call("cuStreamQuery", 1, 999)?;
        let report = health();
        assert!(report.state == Health::Fatal && report.cause.is_some_and(|cause| cause.contains("999")));
        assert_eq!(health().state, Health::Healthy);
        Ok(())
    });
}

#[test]
fn every_error_that_cuda_h_calls_terminal_is_fatal() {
    const CODE: &str = "CUSHARE_TEST_CODE";
    let nvrtc = std::path::PathBuf::from(std::env::var("CUSHARE_NVRTC").unwrap());
    let header = std::fs::read_to_string(nvrtc.parent().unwrap().join("../include/cuda.h")).unwrap();
    let mut codes = Vec::new();
    for entry in header.split("/**").filter(|entry| entry.contains("relaunched")) {
        let declaration = entry.split("*/").nth(1).unwrap().trim();
        if declaration.starts_with("CUDA_ERROR") {
            codes.push(declaration.split(['=', ',']).nth(1).unwrap().trim());
        }
    }
    assert!(codes.contains(&"810"), "{codes:?}");
    for code in codes {
        let in_parent = alone(&[(CODE, code)], || {
            let simulator = simulator().unwrap();
            let context = Context::primary(0)?;
            simulator.fail_call("cuEventCreate", 1, std::env::var(CODE)?.parse()?)?;
            refused!(context.event(true), Fatal);
            assert_eq!(health().state, Health::Fatal);
            Ok(())
        });
        if in_parent.is_none() {
            return;
        }
    }
}

#[test]
fn the_report_has_a_remedy_for_a_stub_and_for_hidden_devices() {
    alone(&[("CUDA_VISIBLE_DEVICES", "")], || {
        use_driver("sim")?;
        for (code, remedy) in [(34, "stubs"), (100, "CUDA_VISIBLE_DEVICES")] {
            Simulator::new()?.fail_call("cuInit", 1, code)?;
            let report = diagnose();
            assert!(
                report.iter().any(|finding| finding.remedy.as_ref().is_some_and(|text| text.contains(remedy))),
                "{report:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_profiler_sees_each_request_under_its_lanes_name() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("profiler.so");
    let flags = ["-shared", "-fPIC", "tests/rust/simulated/profiler.c", "-o"];
    assert!(std::process::Command::new("cc").args(flags).arg(&library).status().unwrap().success());
    let output = alone(&[("NVTX_INJECTION64_PATH", library.to_str().unwrap())], || {
        scenario(|context| {
            let builder = Pipeline::builder(context).lanes(1).name("my\0%s model");
            let pipeline = Arc::new(Kernels::load(context)?).pipeline(builder)?;
            Ok((0..3).try_for_each(|from| serve(&pipeline, 1, from))?)
        });
        Ok(())
    });
    assert!(output.is_none_or(|output| output.stderr == b"[my %s model lane 0]".repeat(3)));
}
