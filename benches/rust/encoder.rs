//! An encoder, called by tasks that each embed one text at a time. benches/python/encoder.py runs it.

use crate::Outcome;
use crate::measure::rounded;
use cushare::{CallOptions, Encoder};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::time::{Duration, Instant};

const THREADS: usize = 4;
const LEAST_COSINE: f32 = 0.9999;

/// One caller's calls.
struct Served<'a> {
    times: Vec<Duration>,
    last_text: &'a str,
    last_vector: Vec<f32>,
}

async fn call_until<'a>(encoder: &Encoder, texts: &[&'a str], first: usize, end: Instant) -> Served<'a> {
    let mut times = Vec::new();
    loop {
        let text = texts[(first + times.len()) % texts.len()];
        let start = Instant::now();
        let vector = encoder.embed_async(text).await.expect("a call failed");
        times.push(start.elapsed());
        if Instant::now() >= end {
            return Served { times, last_text: text, last_vector: vector };
        }
    }
}

fn call_for<'a>(encoder: &Encoder, texts: &[&'a str], callers: usize, seconds: f64) -> Vec<Served<'a>> {
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    let drive = |thread: usize| {
        let firsts = (thread..callers).step_by(THREADS).map(|caller| caller * texts.len() / callers);
        let tasks = firsts.map(|first| call_until(encoder, texts, first, end));
        pollster::block_on(tasks.collect::<FuturesUnordered<_>>().collect::<Vec<_>>())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || drive(thread))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a caller failed")).collect()
    })
}

fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn cosine(left: &[f32], right: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(left, right) / (dot(left, left) * dot(right, right)).sqrt()
}

/// Prints a line of JSON for each count of callers.
pub fn run(folder: &str, mut flags: pico_args::Arguments) -> Outcome {
    let texts = std::fs::read_to_string(flags.value_from_str::<_, String>("--texts")?)?;
    let texts: Vec<_> = texts.lines().collect();
    let counts: Vec<usize> = flags.value_from_fn("--callers", |list| list.split(',').map(str::parse).collect())?;
    let seconds: f64 = flags.value_from_str("--seconds")?;
    let encoder = Encoder::new(folder)?;
    for callers in counts {
        call_for(&encoder, &texts, callers, seconds / 3.0);
        let (start, cpu_start) = (Instant::now(), cpu_seconds());
        let served = call_for(&encoder, &texts, callers, seconds);
        let elapsed = start.elapsed().as_secs_f64();
        let cores = (cpu_seconds() - cpu_start) / elapsed;

        let expected = encoder.embed_many(served.iter().map(|each| each.last_text), &CallOptions::default())?;
        for (each, expected) in served.iter().zip(expected.iter()) {
            assert!(cosine(&each.last_vector, expected) >= LEAST_COSINE, "{:?} has a wrong vector", each.last_text);
        }
        let mut times: Vec<_> = served.into_iter().flat_map(|each| each.times).collect();
        times.sort_unstable();
        let [p50, p99] = [50, 99].map(|percent| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e6);
        let rate = times.len() as f64 / elapsed;
        let figure = serde_json::json!({
            "language": "rust",
            "callers": callers,
            "per_second": rate.round() as u64,
            "p50_us": rounded(p50, 1),
            "p99_us": rounded(p99, 1),
            "cores": rounded(cores, 1),
        });
        println!("{figure}");
    }
    Ok(())
}
