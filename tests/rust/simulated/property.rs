//! Random work from several threads, streams, contexts and devices gives what a sequential model gives.
//!
//! Threads lock the slots that they use, which orders their calls but not the GPU's work. `CUSHARE_SEEDS` sets how
//! many seeds are tried.

use crate::support::*;
use fastrand::Rng;

const LENGTH: usize = 16;

struct Slot {
    home: usize,
    buffer: Arc<Buffer>,
    model: Vec<i32>,
}

struct World {
    contexts: Vec<(Context, Arc<Kernels>, Arc<Stream>, Pipeline)>,
    slots: Vec<Mutex<Slot>>,
    foreign: ForeignContext,
    ordered: bool,
}

impl World {
    fn new(ordered: bool) -> Outcome<Self> {
        let mut world = Self { contexts: Vec::new(), slots: Vec::new(), foreign: ForeignContext::new(), ordered };
        for context in [Context::primary(0)?, Context::create(0)?, Context::primary(1)?] {
            let kernels = Arc::new(Kernels::load(&context)?);
            let stream = context.stream(0)?;
            let pipeline = kernels.pipeline(Pipeline::builder(&context).lanes(2))?;
            world.contexts.push((context, kernels, stream, pipeline));
        }
        for index in 0..6 {
            world.slots.push(Mutex::new(world.slot(index % 3, index as i32)?));
        }
        Ok(world)
    }

    fn slot(&self, home: usize, from: i32) -> Result<Slot> {
        let model = numbers(LENGTH, from);
        Ok(Slot { home, buffer: self.contexts[home].0.upload(&model)?, model })
    }

    /// With the ordering taken out, each use sees the memory as a buffer that has no history.
    fn view(&self, slot: &Slot) -> Result<Arc<Buffer>> {
        if self.ordered {
            return slot.buffer.try_clone();
        }
        // SAFETY: the owner keeps the memory. The missing order is the point, and the simulator only reports it.
        unsafe {
            self.contexts[slot.home].0.borrow_buffer(
                slot.buffer.address()?,
                4 * LENGTH,
                false,
                Box::new(slot.buffer.clone()),
            )
        }
    }

    fn step(&self, random: &mut Rng) -> Outcome {
        let first = random.usize(..self.slots.len() - 1);
        let mut pair =
            [first, random.usize(first + 1..self.slots.len())].map(|index| self.slots[index].lock().unwrap());
        random.shuffle(&mut pair);
        let [target, source] = &mut pair;
        let (context, kernels, common, pipeline) = &self.contexts[target.home];
        let value = random.i32(..1000).max(-1000);

        let borrowed = (random.u8(..8) == 0).then(|| foreign_stream(context)).transpose()?;
        let stream = match (&borrowed, random.u8(..4)) {
            (Some((_, stream)), _) => stream.clone(),
            (None, 0) => common.clone(),
            (None, 1) => context.stream(0)?,
            (None, _) => context.thread_stream(random.usize(..2))?,
        };
        let scope = stream.make_current()?;
        let to = self.view(target)?;
        let from = self.view(source)?.readonly()?;
        match random.u8(..9) {
            0 => **target = self.slot(random.usize(..3), value)?,
            1 => {
                let start = random.usize(..LENGTH);
                to.slice(4 * start, 4 * (LENGTH - start))?.fill(value)?;
                target.model[start..].fill(value);
            }
            2 | 3 if source.home == target.home => {
                kernels.add(&from, &to, value)?;
                target.model = source.model.iter().map(|old| old + value).collect();
            }
            2 | 3 => to.copy_from(&from).map(|()| target.model = source.model.clone())?,
            4 => {
                let pinned = context.alloc_pinned(4 * LENGTH)?;
                from.copy_to_pinned(&pinned).and_then(|()| to.copy_from_pinned(&pinned))?;
                target.model = source.model.clone();
            }
            5 => {
                let address = to.address()?;
                let raw = stream.handle()?;
                to.use_on(&stream)?;
                inside(context.handle()?, || cu!(driver(), must cuMemsetD32Async(address, value as u32, LENGTH, raw)));
                if borrowed.is_some() {
                    to.use_on(&stream)?;
                }
                target.model.fill(value);
            }
            6 => {
                let lease = pipeline.lease(ints(LENGTH), true)?;
                lease.write_input(0, &source.model).and_then(|()| lease.submit())?;
                to.copy_from(&*lease.lane()?.output()?)?;
                target.model = source.model.iter().map(|old| old + 10).collect();
            }
            7 => to.write(&source.model).map(|()| target.model = source.model.clone())?,
            _ => assert!(to.download::<i32>()? == target.model || !self.ordered),
        }
        drop(scope);
        borrowed.into_iter().for_each(|(raw, _)| cu!(driver(), must cuStreamDestroy_v2(raw)));
        Ok(())
    }

    /// Says whether every buffer ends up as its model does.
    fn play(self, seed: u64) -> bool {
        for wave in 0..2 {
            on_threads(4, |thread| {
                let random = &mut Rng::with_seed(seed * 8 + wave * 4 + thread as u64);
                (0..60).try_for_each(|_| match random.u8(..3) {
                    0 => self.step(random).map(|()| assert_eq!(current(), 0)),
                    1 => inside(self.foreign.0, || self.step(random)),
                    _ => self.contexts[random.usize(..3)].0.enter().map(|_inside| self.step(random))?,
                })
            });
        }
        self.slots
            .iter()
            .map(|slot| slot.lock().unwrap())
            .all(|slot| slot.buffer.download::<i32>().unwrap() == slot.model)
    }
}

#[test]
fn random_work_matches_a_sequential_model() {
    for seed in 0..std::env::var("CUSHARE_SEEDS").map_or(20, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        scenario(|_| Ok(assert!(World::new(true)?.play(seed))));
    }
}

#[test]
fn with_the_ordering_taken_out_it_fails() {
    scenario(|_| {
        World::new(false)?.play(0);
        drain()?;
        assert!(Simulator::new()?.take_violations().iter().any(|violation| violation.starts_with("race")));
        Ok(())
    });
}
