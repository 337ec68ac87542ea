//! Measures the SDK from Rust beside the bare driver, and prints a line of JSON for each figure.

mod bare;
mod driver;
mod encoder;
mod measure;
mod served;
mod workload;

use bare::{Model, Style, Worker};
use cushare::{Context, args};
use driver::{Driver, cu};
use measure::{Plan, per_call, rounded};
use serde_json::{Value, json};
use workload::{PTX, Workload};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const BATCH: usize = 16;
const LANES: usize = 8;
/// How many times the usual shapes, and how many callers for each lane, the overloads have.
const OVERLOAD: usize = 10;

pub struct Options {
    threads: Vec<usize>,
    seconds: f64,
    repeats: usize,
    max_rows: usize,
    /// Figures from the simulator show only that the benchmark runs, and are marked.
    simulated: bool,
    only: Option<String>,
    subjects: Option<String>,
}

impl Options {
    fn parse() -> Outcome<Self> {
        let mut flags = pico_args::Arguments::from_env();
        flags.contains("--bench");
        let threads = flags.opt_value_from_fn("--threads", |list| list.split(',').map(str::parse).collect())?;
        let simulated = cushare::Simulator::new().is_ok();
        let options = Self {
            simulated,
            threads: threads.unwrap_or(vec![1, 4, 8]),
            seconds: flags.opt_value_from_str("--seconds")?.unwrap_or(1.0),
            repeats: flags.opt_value_from_str("--repeats")?.unwrap_or(3),
            max_rows: flags.opt_value_from_str("--max-rows")?.unwrap_or(if simulated { 1 } else { 512 }),
            only: flags.opt_value_from_str("--only")?,
            subjects: flags.opt_value_from_str("--subjects")?,
        };
        if !flags.finish().is_empty()
            || options.threads.iter().chain([&options.repeats, &options.max_rows]).any(|&n| n == 0)
        {
            let flags = "--threads 1,4 --seconds S --repeats N --max-rows N --only A,B --subjects A,B";
            return Err(format!("the flags are {flags}").into());
        }
        Ok(options)
    }

    /// A workload is also chosen by the name of its family: `dense` covers `dense-batched`.
    fn report(&self, workload: &str, subject: &str, fields: impl FnOnce() -> Outcome<Value>) -> Outcome {
        let family = workload.split([':', '-']).next().unwrap_or(workload);
        let names = |list: &Option<String>, name: &str| {
            list.as_ref().is_none_or(|list| list.split(',').any(|item| item == name))
        };
        if (names(&self.only, workload) || names(&self.only, family)) && names(&self.subjects, subject) {
            let mut figure = fields()?;
            figure["workload"] = json!(workload);
            figure["subject"] = json!(subject);
            if self.simulated {
                figure["simulated"] = json!(true);
            }
            println!("{figure}");
        }
        Ok(())
    }
}

struct Bench<'a> {
    options: &'a Options,
    workload: &'a Workload,
    model: &'a Model<'a>,
    context: Context,
}

impl Bench<'_> {
    fn plan(&self, threads: usize, batch: usize, warm_passes: usize) -> Plan<'_> {
        Plan { workload: self.workload, options: self.options, threads, batch, warm_passes }
    }

    fn dense(&self, threads: usize) -> Outcome {
        let Self { options, workload, model, context } = self;
        for (name, subject, style, batch) in [
            ("dense", "bare-streams", Style::Streams, 1),
            ("dense", "bare-graph", Style::Graph, 1),
            ("dense-batched", "bare-padded-16", Style::Padded, BATCH),
            ("dense-batched", "bare-packed-16", Style::Packed, BATCH),
        ] {
            options.report(name, subject, || {
                Ok(self.plan(threads, batch, 2).measure(|| Worker::new(model, workload, style, batch)))
            })?;
        }
        options.report("dense", "cushare-rust", || {
            let pipeline = &served::pipeline(context, workload, 0, |builder| builder.lanes(threads))?;
            let call = |request, results: &mut [Vec<f32>]| {
                served::run_one(pipeline, workload, request, 0, &mut results[0]).unwrap()
            };
            Ok(self.plan(threads, 1, 2).measure(|| call))
        })?;
        options.report("dense-batched", "cushare-rust-packed", || {
            let pipeline = &served::pipeline(context, workload, BATCH, |builder| builder.lanes(threads))?;
            let call = |first, results: &mut [Vec<f32>]| served::run_batch(pipeline, workload, first, results).unwrap();
            Ok(self.plan(threads, BATCH, 2).measure(|| call))
        })
    }

    /// Ten times the shapes, and then ten callers for each lane as well.
    fn overload(&self) -> Outcome {
        let Self { options, workload, model, context } = self;
        for (name, threads, warm_passes) in [("many-shapes", LANES, OVERLOAD), ("many-callers", OVERLOAD * LANES, 1)] {
            for (subject, graphs) in [("cushare-graphs", true), ("cushare-direct", false)] {
                options.report(name, subject, || {
                    context.trim()?;
                    let before = model.driver.memory_in_use();
                    let pipeline =
                        &served::pipeline(context, workload, 0, |builder| builder.lanes(LANES).graphs(graphs))?;
                    let call = |request, results: &mut [Vec<f32>]| {
                        served::run_one(pipeline, workload, request, fastrand::usize(..OVERLOAD), &mut results[0])
                            .unwrap()
                    };
                    let mut figures = self.plan(threads, 1, if graphs { warm_passes } else { 1 }).measure(|| call);
                    let stats = pipeline.stats()?;
                    let grown = model.driver.memory_in_use().saturating_sub(before);
                    let hit_rate = stats.graph_hits as f64 / (stats.graph_hits + stats.graph_misses) as f64;
                    figures["graphs"] = json!(stats.graphs);
                    figures["hit_rate"] = json!(rounded(hit_rate, 2));
                    figures["device_mib"] = json!(grown >> 20);
                    Ok(figures)
                })?;
            }
        }
        Ok(())
    }

    fn calls(&self) -> Outcome {
        let Self { options, model, context, .. } = self;
        let report = |name, subject, call: &mut dyn FnMut(), rest: &mut dyn FnMut()| {
            options.report(name, subject, || Ok(per_call(options, call, rest)))
        };
        let driver = model.driver;
        let empty = model.kernel(c"empty");
        let stream = cu!(driver, cuStreamCreate(1) -> out);
        let memory = cu!(driver, cuMemAlloc_v2(512) -> out);
        let rest = &mut || cu!(driver, must cuStreamSynchronize(stream));
        report(
            "call:launch",
            "bare-driver",
            &mut || driver.launch(empty, 1, 128, stream, [memory, memory, memory, 1]),
            rest,
        )?;
        let allocate = &mut || {
            let address = cu!(driver, cuMemAllocAsync(64 << 10, stream) -> out);
            cu!(driver, must cuMemFreeAsync(address, stream));
        };
        report("call:alloc", "bare-driver", allocate, &mut || ())?;
        let enter = &mut || {
            cu!(driver, must cuCtxPushCurrent_v2(model.context));
            cu!(driver, cuCtxPopCurrent_v2() -> out);
        };
        report("call:context", "bare-driver", enter, &mut || ())?;

        let empty = context.load_image(PTX.as_bytes())?.kernel("empty")?;
        let [a, b, c] = [(); 3].map(|()| context.alloc(512).unwrap());
        let rest = &mut || context.current_stream().and_then(|stream| stream.synchronize()).unwrap();
        // SAFETY: the kernel does nothing.
        let launch = &mut || unsafe { empty.launch(1, 128, &args![&a, &b, &c, 1]) }.unwrap();
        report("call:launch", "cushare-rust", launch, rest)?;
        report("call:alloc", "cushare-rust", &mut || drop(context.alloc(64 << 10).unwrap()), &mut || ())?;
        report("call:context", "cushare-rust", &mut || drop(context.enter().unwrap()), &mut || ())
    }
}

fn main() -> Outcome {
    let mut flags = pico_args::Arguments::from_env();
    if let Some(folder) = flags.opt_value_from_str::<_, String>("--encoder")? {
        return encoder::run(&folder, flags);
    }
    let options = &Options::parse()?;
    let context = Context::primary(0)?;
    let workload = &Workload::new(options.max_rows);
    let driver = &Driver::open(&match std::env::var("CUSHARE_DRIVER").unwrap_or_default().as_str() {
        "" => "libcuda.so.1".into(),
        "sim" => cushare::simulator_path()?,
        path => path.into(),
    })?;
    let bench = Bench { options, workload, model: &Model::new(driver, workload), context };
    options.threads.iter().try_for_each(|&threads| bench.dense(threads))?;
    bench.overload()?;
    bench.calls()
}
