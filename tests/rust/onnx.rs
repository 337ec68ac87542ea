//! Pipelines from ONNX files. The Python suite, which can write such files, covers their variety.

use crate::support::*;
use std::io::Write;

const TINY: &[u8] = include_bytes!("../models/tiny-v1.onnx");
const TINY_SAMPLES: &str = include_str!("../models/tiny-v1.txt");

/// A GPU machine may lack the library. On the simulator it is required, so that CI cannot skip these tests.
fn is_skipped() -> bool {
    let finding = diagnose_onnxruntime();
    let is_skipped = finding.remedy.is_some() && simulator().is_none();
    if is_skipped {
        #[expect(clippy::explicit_write, reason = "the harness would hide what `eprintln!` writes")]
        writeln!(std::io::stderr(), "skipped a test that needs ONNX Runtime: {}", finding.detail).unwrap();
    }
    is_skipped
}

#[test]
fn onnx_file() {
    if is_skipped() {
        return;
    }
    scenario(|context| {
        let samples = samples(TINY_SAMPLES);
        let foreign = ForeignContext::new();
        let pipeline = inside(foreign.0, || Pipeline::builder(context).build_from_onnx(file_of(TINY)))?;
        assert_eq!(pipeline.inputs()[0], ArraySpec::of::<i32>("input_ids", ["tokens".into()]).with_values(0..=99));
        assert_eq!(pipeline.outputs(), [ArraySpec::of::<f32>("embedding", [64.into()])]);

        let results = pipeline.serve_many(samples.iter().map(Sample::request).collect())?;
        for (sample, outputs) in samples.iter().zip(results) {
            sample.check(&outputs[0].to_vec()?, 0.01);
        }
        assert!(pipeline.metrics()?.packs < samples.len());
        on_threads(4, |_| {
            for sample in samples.iter().cycle().take(40) {
                sample.check(&inside(foreign.0, || pipeline.serve(sample.request()))?[0].to_vec()?, 0.01);
            }
            Ok(())
        });
        assert_eq!(pipeline.stats()?.graph_hits > 0, simulator().is_none(), "{:?}", pipeline.stats());

        let serve = |ids: &[i32]| pipeline.serve(Request::new([owned(ids)]));
        refused!(serve(&[1, 100]), InvalidArgument, "`input_ids`", "100");
        refused!(serve(&[1; 65]), TooLarge, "`input_ids`", "64");
        refused!(serve(&[]), InvalidArgument, "`input_ids`");
        Ok(())
    });
}

#[test]
fn bad_onnx_file() {
    scenario(|context| {
        let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
        for (bytes, cause) in [(&TINY[..TINY.len() / 2], "damaged"), (b"", "empty"), (pointer, "Git LFS")] {
            let file = file_of(bytes);
            let path = file.path().to_str().unwrap();
            refused!(Pipeline::builder(context).build_from_onnx(path), InvalidArgument, path, cause);
        }
        refused!(Pipeline::builder(context).build_from_onnx("missing.onnx"), NotFound, "missing.onnx");
        Ok(())
    });
}

#[test]
fn options_may_lower_a_files_limits_but_not_raise_them() {
    if is_skipped() {
        return;
    }
    scenario(|context| {
        let file = file_of(TINY);
        let pipeline = Pipeline::builder(context).lanes(1).max_size("tokens", 8).build_from_onnx(&file)?;
        assert_eq!(pipeline.stats()?.lanes, 1);
        refused!(pipeline.serve(Request::new([owned(&[1; 9])])), TooLarge, "limit is 8");
        refused!(Pipeline::builder(context).max_size("tokens", 65).build_from_onnx(&file), TooLarge, "at most 64");
        let declared = Pipeline::builder(context).inputs([ArraySpec::of::<i32>("ids", [])]);
        refused!(declared.build_from_onnx(&file), InvalidArgument, "declares its own");
        Ok(())
    });
}

#[test]
fn a_later_format_version_is_refused() {
    scenario(|context| {
        let entry = b"cushare.format_version\x12\x011";
        let end = TINY.windows(entry.len()).position(|bytes| bytes == entry).unwrap() + entry.len();
        let mut later = TINY.to_vec();
        later[end - 1] = b'2';
        refused!(Pipeline::builder(context).build_from_onnx(file_of(&later)), InvalidArgument, "version 2", "upgrade");
        Ok(())
    });
}

#[test]
fn a_missing_onnx_runtime_is_reported_with_its_remedy() {
    alone(&[("CUSHARE_ONNXRUNTIME", "/nowhere/libonnxruntime.so")], || {
        scenario(|context| {
            refused!(Pipeline::builder(context).build_from_onnx(file_of(TINY)), NotFound, "/nowhere", "pip install");
            assert!(diagnose_onnxruntime().remedy.is_some_and(|remedy| remedy.contains("CUSHARE_ONNXRUNTIME")));
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn exit_stops_runs_before_any_global_is_destroyed() {
    if is_skipped() {
        return;
    }
    alone(&[], || {
        driver();
        let pipeline = Pipeline::builder(&Context::primary(0)?).graphs(false).build_from_onnx(file_of(TINY))?;
        exit_during(move |_| pipeline.serve(Request::new([owned(&[1, 2, 3])])).map(drop))
    });
}
