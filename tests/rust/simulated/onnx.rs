//! Real models, which are too large for a GPU bundle, and a library that must be compiled.

use crate::support::*;
use std::path::PathBuf;

fn model(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CUSHARE_TEST_MODELS").expect("ci/test-rust sets CUSHARE_TEST_MODELS")).join(name)
}

fn normalized_mean(states: &[f32], width: usize) -> Vec<f32> {
    let sums: Vec<f32> = (0..width).map(|column| states[column..].iter().step_by(width).sum()).collect();
    let length = sums.iter().map(|sum| sum * sum).sum::<f32>().sqrt();
    sums.iter().map(|sum| sum / length).collect()
}

#[test]
fn real_models() {
    scenario(|context| {
        let samples = samples(&std::fs::read_to_string(model("expected.txt"))?);
        let ordinary = Pipeline::builder(context).lanes(1).build_from_onnx(model("xenova-minilm.onnx"))?;
        for sample in &samples {
            let shape = [1, sample.ids.len()];
            let ids: Vec<i64> = sample.ids.iter().map(|&id| id.into()).collect();
            let ones = vec![1i64; ids.len()];
            let zeros = vec![0i64; ids.len()];
            let outputs = ordinary.serve(Request::new([
                Input::of(&ids, &shape).named("input_ids"),
                Input::of(&ones, &shape).named("attention_mask"),
                Input::of(&zeros, &shape).named("token_type_ids"),
            ]))?;
            assert_eq!(outputs[0].layout().shape, [1, ids.len(), 384]);
            sample.check(&normalized_mean(&outputs[0].to_vec()?, 384), 1e-4);
        }
        Ok(())
    });
}

#[test]
fn an_old_onnx_runtime_is_refused_and_finds_telemetry_off() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libonnxruntime.so.1.16.0");
    let flags = ["-shared", "-fPIC", "tests/rust/simulated/old_onnxruntime.c", "-o"];
    assert!(std::process::Command::new("cc").args(flags).arg(&library).status().unwrap().success());
    alone(&[("CUSHARE_ONNXRUNTIME", folder.path().to_str().unwrap())], || {
        // SAFETY: this process has only this test, and no other thread reads the environment.
        unsafe { std::env::remove_var("ORT_DISABLE_TELEMETRY") };
        let finding = diagnose_onnxruntime();
        assert!(finding.detail.contains("version 1.16.0 with telemetry off, which is too old"), "{finding:?}");
        assert!(finding.remedy.is_some_and(|remedy| remedy.contains("pip install")));
        Ok(())
    });
}
