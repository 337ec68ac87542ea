//! Runs a kernel, one block after another unless the launch is cooperative.

use super::block::{Block, Fault, Memory, PARAMETERS};
use super::in_flight::InFlight;
use super::schedule::{Progress, Schedule};
use super::{Kernel, Preset};
use std::collections::VecDeque;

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
    in_flight: InFlight,
}

impl BlockMemory {
    fn new(kernel: &Kernel, launch: &Launch, size: usize) -> Self {
        Self {
            registers: vec![0; kernel.columns * size],
            shared: vec![0xcd; kernel.shared_bytes],
            dynamic: vec![0xcd; launch.shared_bytes],
            local: vec![0xcd; kernel.local_bytes * size],
            in_flight: InFlight::default(),
        }
    }

    fn swap_with(&mut self, block: &mut Block) {
        std::mem::swap(&mut self.registers, &mut block.registers);
        std::mem::swap(&mut self.shared, &mut block.shared);
        std::mem::swap(&mut self.dynamic, &mut block.dynamic);
        std::mem::swap(&mut self.local, &mut block.local);
        std::mem::swap(&mut self.in_flight, &mut block.in_flight);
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
    let BlockMemory { registers, shared, dynamic, local, in_flight } = BlockMemory::new(kernel, launch, size);
    let mut block =
        Block { size, registers, shared, dynamic, local, in_flight, parameters: launch.parameters.clone(), global };
    if launch.is_cooperative {
        return run_together(kernel, launch, &mut block, blocks);
    }
    for index in 0..blocks {
        for &(column, preset) in &kernel.presets {
            if index == 0 || matches!(preset, Preset::Block(_)) {
                launch.fill_column(&mut block, index, column, preset);
            }
        }
        block.in_flight = InFlight::default();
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
