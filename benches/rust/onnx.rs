//! A packed ONNX file, served to 256 tasks that each send one request at a time.

use crate::{Options, Outcome};
use cushare::{Context, Input, Pipeline, Request};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::time::{Duration, Instant};

const CALLERS: usize = 256;
const THREADS: usize = 4;
const TOLERANCE: f32 = 0.02;

struct Sample {
    ids: Vec<i32>,
    /// What it gives when it runs alone.
    vector: Vec<f32>,
}

fn request(ids: &[i32]) -> Request<'_> {
    Request::new([Input::of(ids, &[ids.len()])])
}

fn samples(pipeline: &Pipeline, options: &Options) -> Outcome<Vec<Sample>> {
    let spec = &pipeline.inputs()[0];
    let highest = spec.values.map_or(i64::MAX, |values| values.highest).min(29_999) as i32;
    let longest = if options.simulated { 8 } else { pipeline.max_sizes()["tokens"] };
    let mut random = fastrand::Rng::with_seed(7);
    let mut samples = Vec::new();
    for line in include_str!("../ragged/rows.txt").lines() {
        let ids: Vec<_> = (0..line.parse::<usize>()?.min(longest)).map(|_| random.i32(1..=highest)).collect();
        let vector = pipeline.serve(request(&ids))?[0].to_vec()?;
        samples.push(Sample { ids, vector });
    }
    Ok(samples)
}

/// Gives the time that each of its requests took.
async fn call_until(pipeline: &Pipeline, samples: &[Sample], caller: usize, end: Instant) -> Vec<Duration> {
    let mut times = Vec::new();
    for sample in samples.iter().cycle().skip(caller * samples.len() / CALLERS) {
        let start = Instant::now();
        let outputs = pipeline.serve_async(request(&sample.ids)).await.expect("a request failed");
        times.push(start.elapsed());
        let vector: Vec<f32> = outputs[0].to_vec().expect("the result is float32");
        let is_close = |(got, right): (&f32, &f32)| (got - right).abs() <= TOLERANCE;
        assert!(vector.iter().zip(&sample.vector).all(is_close), "a result is wrong");
        if Instant::now() >= end {
            break;
        }
    }
    times
}

fn repeat(pipeline: &Pipeline, samples: &[Sample], seconds: f64) -> (f64, Vec<Duration>) {
    let start = Instant::now();
    let end = start + Duration::from_secs_f64(seconds);
    let drive = |thread: usize| {
        let tasks = (thread..CALLERS).step_by(THREADS).map(|caller| call_until(pipeline, samples, caller, end));
        pollster::block_on(tasks.collect::<FuturesUnordered<_>>().concat())
    };
    let times: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || drive(thread))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a caller failed")).collect()
    });
    ((times.len() as f64 / start.elapsed().as_secs_f64()).round(), times)
}

/// Gives the figures as the fields of a JSON object.
pub fn measure(context: &Context, path: &str, options: &Options) -> Outcome<String> {
    let pipeline = Pipeline::builder(context).lanes(2).build_from_onnx(path)?;
    if !options.simulated {
        pipeline.warm_up_all()?;
    }
    let samples = samples(&pipeline, options)?;
    repeat(&pipeline, &samples, options.seconds / 4.0);
    let before = pipeline.metrics()?;
    let (rps, times): (Vec<_>, Vec<_>) =
        (0..options.repeats).map(|_| repeat(&pipeline, &samples, options.seconds)).unzip();
    let after = pipeline.metrics()?;
    let mean_pack = (after.requests - before.requests) as f64 / (after.packs - before.packs) as f64;
    let mut times = times.concat();
    times.sort_unstable();
    let [p50, p99] = [50, 99].map(|percent| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e6);
    Ok(format!(r#""callers":{CALLERS},"rps":{rps:?},"p50_us":{p50:.1},"p99_us":{p99:.1},"mean_pack":{mean_pack:.1}"#))
}
