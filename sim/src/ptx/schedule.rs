//! The order in which one block's threads take their steps.
//!
//! Threads at the same step form a group. The group that is furthest behind goes first, so that groups which a
//! branch has parted meet again. A loop steps aside now and then, in case it waits for another group.

use super::block::{Block, Fault};
use super::{Flow, Kernel};
use crate::codes;
use std::collections::BTreeMap;

const TURNS_BEFORE_YIELDING: u32 = 64;
const BARRIERS: usize = 16;

#[derive(PartialEq)]
pub(super) enum Progress {
    Yielded,
    Finished,
}

#[derive(Clone, Copy, PartialEq)]
enum Release {
    /// The threads whose partners have all arrived.
    Complete,
    All,
}

/// Threads by the step at which they stand.
#[derive(Default)]
struct Groups(BTreeMap<usize, Vec<usize>>);

impl Groups {
    fn add(&mut self, step: usize, mut threads: Vec<usize>) {
        if let Some(present) = self.0.get_mut(&step) {
            present.append(&mut threads);
            present.sort_unstable();
        } else if !threads.is_empty() {
            self.0.insert(step, threads);
        }
    }
}

/// One of a block's named barriers. As on a GPU, it counts whole warps.
#[derive(Default)]
struct Barrier {
    warps_arrived: usize,
    waiting: Groups,
}

pub(super) struct Schedule<'a> {
    kernel: &'a Kernel,
    ready: Groups,
    yielded: Groups,
    at_warp_step: Groups,
    /// Threads that have reached a barrier, and wait for the rest of their warp before they count.
    at_barrier: Groups,
    barriers: [Barrier; BARRIERS],
    /// For each warp, a bit for each thread that has not ended.
    alive: Vec<u32>,
    turns: u32,
}

fn warp_masks(threads: impl Iterator<Item = usize>, size: usize) -> Vec<u32> {
    let mut masks = vec![0; size.div_ceil(32)];
    threads.for_each(|thread| masks[thread / 32] |= 1 << (thread % 32));
    masks
}

fn check_barrier(id: usize, count: Option<usize>) -> Result<(), Fault> {
    let cause = match count {
        _ if id >= BARRIERS => format!("uses barrier {id}, and a block has only {BARRIERS}"),
        Some(count) if !count.is_multiple_of(32) => {
            format!("gives a barrier {count} threads, which is not whole warps")
        }
        _ => return Ok(()),
    };
    Err(Fault::Fatal(codes::ILLEGAL_INSTRUCTION, cause))
}

impl<'a> Schedule<'a> {
    pub(super) fn new(kernel: &'a Kernel, size: usize) -> Self {
        let ready = Groups([(0, (0..size).collect())].into());
        Self {
            kernel,
            ready,
            yielded: Groups::default(),
            at_warp_step: Groups::default(),
            at_barrier: Groups::default(),
            barriers: Default::default(),
            alive: warp_masks(0..size, size),
            turns: 0,
        }
    }

    pub(super) fn run(&mut self, block: &mut Block) -> Result<Progress, Fault> {
        while !block.global.is_stopped() {
            while let Some((step, threads)) = self.ready.0.pop_first() {
                self.advance(block, step, threads)?;
            }
            self.count_arrivals(block)?;
            let released_any = self.release_warps(block, Release::Complete)?;
            if !self.yielded.0.is_empty() {
                for (step, threads) in std::mem::take(&mut self.yielded.0) {
                    self.ready.add(step, threads);
                }
                return Ok(Progress::Yielded);
            }
            if released_any || self.release_warps(block, Release::All)? {
                continue;
            }
            let in_use: Vec<_> = (0..BARRIERS).filter(|&id| !self.barriers[id].waiting.0.is_empty()).collect();
            match in_use[..] {
                [] => return Ok(Progress::Finished),
                // Every thread that has not ended is here, and a barrier does not wait for the others.
                [id] => self.open(block, id)?,
                _ => {
                    let cause = format!("hangs, since its threads wait for each other at the barriers {in_use:?}");
                    return Err(Fault::Fatal(codes::LAUNCH_FAILED, cause));
                }
            }
        }
        Err(Fault::Stopped)
    }

    /// Counts each warp that has wholly reached a barrier, and opens a barrier that then has its count of threads.
    fn count_arrivals(&mut self, block: &mut Block) -> Result<(), Fault> {
        if self.at_barrier.0.is_empty() {
            return Ok(());
        }
        let mut missing = self.alive.clone();
        let here = warp_masks(self.at_barrier.0.values().flatten().copied(), block.size);
        for (step, threads) in std::mem::take(&mut self.at_barrier.0) {
            let Flow::Barrier(arrival, _) = self.kernel.steps[step].flow else { continue };
            for lanes in threads.chunk_by(|a, b| a / 32 == b / 32) {
                let warp = lanes[0] / 32;
                if here[warp] != self.alive[warp] {
                    self.at_barrier.add(step, lanes.to_vec());
                    continue;
                }
                let id = block.get(arrival.barrier, lanes[0]) as u32 as usize;
                let count = arrival.count.map(|count| block.get(count, lanes[0]) as u32 as usize);
                check_barrier(id, count)?;
                if arrival.waits {
                    self.barriers[id].waiting.add(step, lanes.to_vec());
                } else {
                    self.ready.add(step + 1, lanes.to_vec());
                }
                // A warp's threads may have come by different steps. It counts with the last of them.
                lanes.iter().for_each(|thread| missing[warp] &= !(1 << (thread % 32)));
                if missing[warp] == 0 {
                    self.barriers[id].warps_arrived += 1;
                    if count == Some(self.barriers[id].warps_arrived * 32) {
                        self.open(block, id)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, block: &mut Block, id: usize) -> Result<(), Fault> {
        for (step, threads) in std::mem::take(&mut self.barriers[id]).waiting.0 {
            self.release(block, step, threads)?;
        }
        Ok(())
    }

    fn release(&mut self, block: &mut Block, step: usize, threads: Vec<usize>) -> Result<(), Fault> {
        if let Flow::Warp(_, action) | Flow::Barrier(_, action) = &self.kernel.steps[step].flow {
            action(block, &threads)?;
        }
        self.ready.add(step + 1, threads);
        Ok(())
    }

    /// Lets go threads that wait at a warp's step. Says whether there were any.
    fn release_warps(&mut self, block: &mut Block, which: Release) -> Result<bool, Fault> {
        for (step, threads) in std::mem::take(&mut self.at_warp_step.0) {
            let Flow::Warp(members, _) = self.kernel.steps[step].flow else { continue };
            let here = warp_masks(threads.iter().copied(), block.size);
            let missing =
                |thread: usize| block.get(members, thread) as u32 & self.alive[thread / 32] & !here[thread / 32];
            let (complete, waiting) =
                threads.iter().partition(|&&thread| which == Release::All || missing(thread) == 0);
            self.at_warp_step.add(step, waiting);
            self.release(block, step, complete)?;
        }
        Ok(!self.ready.0.is_empty())
    }

    /// Takes a group up to its next change of flow, or to where another group stands.
    fn advance(&mut self, block: &mut Block, mut step: usize, threads: Vec<usize>) -> Result<(), Fault> {
        let meeting = self.ready.0.keys().next().copied();
        let mut taking = Vec::new();
        let mut skipping = Vec::new();
        let flow = loop {
            if Some(step) == meeting {
                self.ready.add(step, threads);
                return Ok(());
            }
            let guard = self.kernel.steps[step].guard;
            let flow = &self.kernel.steps[step].flow;
            if let Some((column, wanted)) = guard {
                (taking, skipping) =
                    threads.iter().partition(|&&thread| (block.get(column, thread) & 1 == 1) == wanted);
            }
            match flow {
                Flow::Do(action) => action(block, if guard.is_some() { &taking } else { &threads })?,
                _ if guard.is_some() => break flow,
                _ => {
                    taking = threads;
                    skipping = Vec::new();
                    break flow;
                }
            }
            step += 1;
        };
        self.ready.add(step + 1, skipping);
        match *flow {
            Flow::Warp(..) => self.at_warp_step.add(step, taking),
            Flow::Barrier(..) => self.at_barrier.add(step, taking),
            Flow::Branch(label) => {
                let target = self.kernel.labels[label];
                self.turns = self.turns.wrapping_add((target <= step).into());
                let yields = target <= step && self.turns.is_multiple_of(TURNS_BEFORE_YIELDING);
                let groups = if yields { &mut self.yielded } else { &mut self.ready };
                groups.add(target, taking);
            }
            Flow::Exit | Flow::Do(_) => {
                taking.iter().for_each(|thread| self.alive[thread / 32] &= !(1 << (thread % 32)))
            }
        }
        Ok(())
    }
}
