//! Runs a kernel, one block after another unless the launch is cooperative.
//!
//! Threads at the same step form a group. The group that is furthest behind goes first, so that groups which a
//! branch has parted meet again. A loop steps aside now and then, in case it waits for another group.

use super::block::{Block, Fault, Memory, PARAMETERS};
use super::{Flow, Kernel, Preset};
use std::collections::{BTreeMap, VecDeque};

const TURNS_BEFORE_YIELDING: u32 = 64;
const WORKSPACE_BYTES: usize = 16;

pub(crate) struct Launch {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: usize,
    pub(crate) parameters: Vec<u8>,
    pub(crate) is_cooperative: bool,
}

fn coordinate(index: usize, extent: [u32; 3], axis: usize) -> u64 {
    let stride: usize = extent[..axis].iter().map(|&length| length as usize).product();
    (index / stride % extent[axis] as usize) as u64
}

/// What a block does not share with the others.
struct BlockMemory {
    registers: Vec<u64>,
    shared: Vec<u8>,
    dynamic: Vec<u8>,
    local: Vec<u8>,
}

impl BlockMemory {
    fn new(kernel: &Kernel, launch: &Launch, size: usize) -> Self {
        Self {
            registers: vec![0; kernel.columns * size],
            shared: vec![0xcd; kernel.shared_bytes],
            dynamic: vec![0xcd; launch.shared_bytes],
            local: vec![0xcd; kernel.local_bytes * size],
        }
    }

    fn swap_with(&mut self, block: &mut Block) {
        std::mem::swap(&mut self.registers, &mut block.registers);
        std::mem::swap(&mut self.shared, &mut block.shared);
        std::mem::swap(&mut self.dynamic, &mut block.dynamic);
        std::mem::swap(&mut self.local, &mut block.local);
    }
}

impl Launch {
    /// The grid's barrier follows the parameters, which all blocks share. Any other launch has none.
    fn workspace_offset(&self) -> usize {
        self.parameters.len().next_multiple_of(WORKSPACE_BYTES)
    }

    fn preset_value(&self, preset: Preset, block: usize, thread: usize) -> u64 {
        match preset {
            Preset::Constant(value) => value,
            Preset::Thread(axis) => coordinate(thread, self.block, axis),
            Preset::BlockSize(axis) => self.block[axis].into(),
            Preset::Block(axis) => coordinate(block, self.grid, axis),
            Preset::GridSize(axis) => self.grid[axis].into(),
            Preset::Lane => thread as u64 % 32,
            Preset::Warp => thread as u64 / 32,
            Preset::LaneMask { below, own, above } => {
                let bit = 1u64 << (thread % 32);
                u64::from(below) * (bit - 1) + u64::from(own) * bit + u64::from(above) * ((1 << 32) - 2 * bit)
            }
            Preset::GridWorkspace(shift) if self.is_cooperative => {
                (PARAMETERS | self.workspace_offset() as u64) >> shift
            }
            Preset::GridWorkspace(_) => 0,
            Preset::DynamicShared => self.shared_bytes as u64,
        }
    }

    fn fill_column(&self, block: &mut Block, index: usize, column: usize, preset: Preset) {
        for thread in 0..block.size {
            block.set(column, thread, self.preset_value(preset, index, thread));
        }
    }
}

pub(crate) fn run(kernel: &Kernel, launch: &Launch, global: &mut dyn Memory) -> Result<(), Fault> {
    let [blocks, size] =
        [launch.grid, launch.block].map(|extent| extent.iter().map(|&length| length as usize).product());
    let BlockMemory { registers, shared, dynamic, local } = BlockMemory::new(kernel, launch, size);
    let mut block = Block { size, registers, shared, dynamic, local, parameters: launch.parameters.clone(), global };
    if launch.is_cooperative {
        return run_together(kernel, launch, &mut block, blocks);
    }
    for index in 0..blocks {
        for &(column, preset) in &kernel.presets {
            if index == 0 || matches!(preset, Preset::Block(_)) {
                launch.fill_column(&mut block, index, column, preset);
            }
        }
        let mut schedule = Schedule::new(kernel, size);
        while schedule.run(&mut block)? == Progress::Yielded {}
    }
    Ok(())
}

/// Blocks take turns whenever one yields, since it may be waiting for the others.
fn run_together(kernel: &Kernel, launch: &Launch, block: &mut Block, blocks: usize) -> Result<(), Fault> {
    block.parameters.resize(launch.workspace_offset() + WORKSPACE_BYTES, 0);
    let mut unfinished = VecDeque::new();
    for index in 0..blocks {
        let mut memory = BlockMemory::new(kernel, launch, block.size);
        memory.swap_with(block);
        for &(column, preset) in &kernel.presets {
            launch.fill_column(block, index, column, preset);
        }
        memory.swap_with(block);
        unfinished.push_back((Schedule::new(kernel, block.size), memory));
    }
    while let Some((mut schedule, mut memory)) = unfinished.pop_front() {
        memory.swap_with(block);
        let progress = schedule.run(block)?;
        memory.swap_with(block);
        if progress == Progress::Yielded {
            unfinished.push_back((schedule, memory));
        }
    }
    Ok(())
}

#[derive(PartialEq)]
enum Progress {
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

struct Schedule<'a> {
    kernel: &'a Kernel,
    ready: Groups,
    yielded: Groups,
    at_warp_step: Groups,
    at_barrier: Groups,
    /// For each warp, a bit for each thread that has not ended.
    alive: Vec<u32>,
    turns: u32,
}

fn warp_masks(threads: impl Iterator<Item = usize>, size: usize) -> Vec<u32> {
    let mut masks = vec![0; size.div_ceil(32)];
    threads.for_each(|thread| masks[thread / 32] |= 1 << (thread % 32));
    masks
}

impl<'a> Schedule<'a> {
    fn new(kernel: &'a Kernel, size: usize) -> Self {
        let ready = Groups([(0, (0..size).collect())].into());
        Self {
            kernel,
            ready,
            yielded: Groups::default(),
            at_warp_step: Groups::default(),
            at_barrier: Groups::default(),
            alive: warp_masks(0..size, size),
            turns: 0,
        }
    }

    fn run(&mut self, block: &mut Block) -> Result<Progress, Fault> {
        while !block.global.is_stopped() {
            while let Some((step, threads)) = self.ready.0.pop_first() {
                self.advance(block, step, threads)?;
            }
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
            if self.at_barrier.0.is_empty() {
                return Ok(Progress::Finished);
            }
            for (step, threads) in std::mem::take(&mut self.at_barrier.0) {
                self.release(block, step, threads)?;
            }
        }
        Err(Fault::Stopped)
    }

    fn release(&mut self, block: &mut Block, step: usize, threads: Vec<usize>) -> Result<(), Fault> {
        if let Flow::Warp(_, action) | Flow::Barrier(action) = &self.kernel.steps[step].flow {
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
            Flow::Barrier(_) => self.at_barrier.add(step, taking),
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
