//! Random bodies give the same results with graphs as without, or a typed error.

use crate::support::*;

const SEEDS: u64 = 120;
const LANES: usize = 2;
const COUNTS: [usize; 2] = [4, 6];
const MAX_COUNT: usize = 6;

/// Each step passes the request's values on, in the lane's output.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    ThroughOwnScratch,
    ThroughTwoBlocks,
    ThroughSharedScratch,
    /// Overwrites element 0 from a buffer of ours, which is replaced now and then.
    ReadParameter,
    /// Overwrites element 1 from another library's table, which is replaced too.
    ReadForeignTable,
    /// Overwrites element 2 from another library's host memory, which it reuses afterwards.
    ReadForeignHostMemory,
    ThroughForeignStream,
    ThroughOurOtherStream,
}

fn random_steps(random: &mut fastrand::Rng) -> Vec<Step> {
    use Step::*;
    let mut choices = vec![ThroughOwnScratch, ThroughTwoBlocks, ReadParameter, ReadForeignTable];
    // A body that writes a buffer that outlives it is never run twice, so its stray work cannot be found.
    choices.push(if random.bool() { ThroughSharedScratch } else { ThroughForeignStream });
    if random.u8(..4) == 0 {
        choices.extend([ReadForeignHostMemory, ThroughOurOtherStream]);
    }
    (0..random.usize(1..5)).map(|_| choices[random.usize(..choices.len())]).collect()
}

struct Model {
    steps: Vec<Step>,
    kernels: Kernels,
    shared_scratch: Arc<Buffer>,
    parameter: Mutex<Arc<Buffer>>,
    table: Mutex<ForeignMemory>,
    staging: [ForeignStaging; LANES],
    /// One for each step on each lane.
    detours: Vec<Detour>,
    other_stream: Arc<Stream>,
}

impl Model {
    fn new(context: &Context, steps: Vec<Step>) -> Result<Self> {
        Ok(Self {
            kernels: Kernels::load(context)?,
            shared_scratch: context.alloc(MAX_COUNT * 4)?,
            parameter: Mutex::new(context.upload(&[-1])?.readonly()?),
            table: Mutex::new(ForeignMemory::holding(context, &[-2])?),
            staging: [ForeignStaging::new(context)?, ForeignStaging::new(context)?],
            detours: (0..LANES * steps.len()).map(|_| Detour::new(context, MAX_COUNT)).collect::<Result<_>>()?,
            other_stream: context.stream(0)?,
            steps,
        })
    }

    fn enqueue(&self, lane: &Lane) -> Result<()> {
        let Self { kernels, .. } = self;
        let values = lane.output()?;
        let context = values.context()?;
        let stream = lane.stream()?.handle()?;
        let through = |scratch: &Buffer| {
            kernels.add(&values, scratch, 1)?;
            std::thread::yield_now();
            kernels.add(scratch, &values, 1)
        };
        kernels.add(&*lane.input()?, &values, 0)?;
        for (place, step) in self.steps.iter().enumerate() {
            match step {
                Step::ThroughOwnScratch => through(&*context.alloc(values.nbytes())?)?,
                Step::ThroughTwoBlocks => {
                    let kept = context.alloc(values.nbytes())?;
                    kernels.add(&values, &kept, 3)?;
                    let closed = context.alloc(values.nbytes())?;
                    closed.fill(0)?;
                    closed.close();
                    kernels.add(&kept, &values, 0)?;
                }
                Step::ThroughSharedScratch => through(&self.shared_scratch)?,
                Step::ReadParameter => kernels.add(&self.parameter.lock().unwrap(), &values, 0)?,
                Step::ReadForeignTable => {
                    kernels.add_unseen(stream, self.table.lock().unwrap().address, values.address()? + 4, 0, 1)?;
                }
                Step::ReadForeignHostMemory => self.staging[lane.index()].upload(-3, values.address()? + 8, stream),
                Step::ThroughForeignStream => {
                    self.detours[place * LANES + lane.index()].add(kernels, lane, &values, &values, 5)?;
                }
                Step::ThroughOurOtherStream => {
                    let _other = self.other_stream.make_current()?;
                    kernels.add(&values, &values, 7)?;
                }
            }
        }
        Ok(())
    }

    fn change_at_random(&self, context: &Context, random: &mut fastrand::Rng) -> Result<()> {
        for staging in &self.staging {
            staging.set(0);
        }
        let value = random.i32(..0);
        match random.u8(..6) {
            0 => std::mem::replace(&mut *self.parameter.lock().unwrap(), context.upload(&[value])?.readonly()?).close(),
            1 => *self.table.lock().unwrap() = ForeignMemory::holding(context, &[value])?,
            _ => {}
        }
        Ok(())
    }
}

fn run(pipeline: &Pipeline, count: usize, from: i32) -> Result<Vec<i32>> {
    let mut out = vec![0; count];
    pipeline.run(&numbers(count, from), &[count], &mut out)?;
    Ok(out)
}

/// Gives the number of replays.
fn compare(context: &Context, seed: u64) -> Outcome<usize> {
    let random = &mut fastrand::Rng::with_seed(seed);
    let model = Arc::new(Model::new(context, random_steps(random))?);
    let build = |builder: PipelineBuilder| {
        let model = model.clone();
        builder.build(move |lane| Ok(model.enqueue(lane)?))
    };
    let direct = build(Pipeline::builder(context).lanes(1).graphs(false))?;
    let with_graphs = build(Pipeline::builder(context).lanes(LANES))?;
    for round in 0..16 {
        let requests = [0, 1].map(|thread| (COUNTS[random.usize(..COUNTS.len())], round * 100 + thread * 10));
        // The two pipelines share the other library's memory, and nothing else orders them.
        context.synchronize()?;
        let results = on_threads(LANES, |thread| Ok(run(&with_graphs, requests[thread].0, requests[thread].1)));
        context.synchronize()?;
        for (result, (count, from)) in results.into_iter().zip(requests) {
            match result {
                Err(CudaError::WrongStream(_)) if model.steps.contains(&Step::ThroughOurOtherStream) => {}
                result => assert_eq!(result?, run(&direct, count, from)?, "seed {seed}, {:?}", model.steps),
            }
        }
        model.change_at_random(context, random)?;
    }
    Ok(with_graphs.stats()?.graph_hits)
}

#[test]
fn random_bodies_give_the_same_results_with_graphs() {
    scenario(|context| {
        let mut replays = 0;
        for seed in 0..SEEDS {
            replays += compare(context, seed)?;
        }
        assert!(replays > 5 * SEEDS as usize, "only {replays} requests were replayed");
        Ok(())
    });
}
