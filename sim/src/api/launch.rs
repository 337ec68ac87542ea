//! Launches, in each of their forms.

use super::library::function_in;
use super::module::{check_runnable, find_function};
use super::refusal::unsupported;
use super::{exports, pointers::Ptr};
use crate::codes::*;
use crate::machine::{Handle, Module, Sim, work::Work};
use crate::model::*;
use crate::ptx;

const IGNORED_ATTRIBUTE: u32 = 0;
const COOPERATIVE_ATTRIBUTE: u32 = 2;
const PROGRAMMATIC_SERIALIZATION_ATTRIBUTE: u32 = 6;
/// The keys in a launch's `extra` list.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;
/// What the driver keeps of each block's shared memory.
const RESERVED_SHARED_BYTES: usize = 1024;

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Attribute {
    id: u32,
    value: [u64; 8],
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Configuration {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: Ptr<Attribute>,
    attribute_count: u32,
}

struct Request {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    values: Ptr<Ptr<u8>>,
    extra: Ptr<Ptr<u8>>,
    is_cooperative: bool,
}

fn within(extent: [u32; 3], most: [u32; 3]) -> bool {
    extent.iter().zip(most).all(|(length, most)| (1..=most).contains(length))
}

fn blocks_per_multiprocessor(kernel: &ptx::Kernel, threads: usize, dynamic_shared_bytes: usize) -> usize {
    if threads > kernel.max_threads as usize {
        return 0;
    }
    let shared_bytes = dynamic_shared_bytes.saturating_add(kernel.shared_bytes + RESERVED_SHARED_BYTES);
    (THREADS_PER_MULTIPROCESSOR / threads.next_multiple_of(32))
        .min(SHARED_BYTES_PER_MULTIPROCESSOR / shared_bytes)
        .min(BLOCKS_PER_MULTIPROCESSOR)
}

fn packed_parameters(extra: Ptr<Ptr<u8>>, needed: usize) -> Result<Vec<u8>> {
    let mut buffer = None;
    let mut size = 0;
    for index in (0..).step_by(2) {
        match extra.at(index).get()?.address() {
            END => break,
            BUFFER_POINTER => buffer = Some(extra.at(index + 1).get()?),
            BUFFER_SIZE => size = extra.at(index + 1).get()?.cast::<usize>().get()?,
            _ => return Err(INVALID_VALUE),
        }
    }
    match buffer {
        _ if needed == 0 => Ok(Vec::new()),
        Some(buffer) if size >= needed => buffer.bytes(needed),
        _ => Err(INVALID_VALUE),
    }
}

fn read_parameters(kernel: &ptx::Kernel, request: &Request) -> Result<Vec<u8>> {
    if request.extra.address() != 0 {
        return packed_parameters(request.extra, kernel.parameters.last().map_or(0, |(offset, size)| offset + size));
    }
    let mut parameters = Vec::new();
    for (index, &(offset, size)) in kernel.parameters.iter().enumerate() {
        parameters.resize(offset, 0);
        parameters.extend(request.values.at(index).get()?.bytes(size)?);
    }
    Ok(parameters)
}

fn launch(sim: &mut Sim, request: Request) -> Result {
    let Request { grid, block, is_cooperative, .. } = request;
    let shared_bytes = request.shared_bytes as usize;
    let stream = sim.resolve_for_work(request.stream)?;
    let streams_context = sim.streams[&stream].context;
    let function = function_in(sim, streams_context, request.function)?;
    let function = find_function(sim, function)?;
    check_runnable(&function.kernel)?;
    let module = function.module;
    let kernel = function.kernel.clone();
    let max_shared = function.max_dynamic_shared;
    let Module { context, data: code, .. } = sim.modules[&module];
    if context != streams_context {
        return Err(INVALID_HANDLE);
    }
    let fits = within(grid, [i32::MAX as u32, 65_535, 65_535]) && within(block, [1024, 1024, 64]);
    if !fits || block.iter().product::<u32>() > kernel.max_threads || shared_bytes > max_shared {
        return Err(INVALID_VALUE);
    }
    let [blocks, threads] = [grid, block].map(|extent| extent.iter().map(|&length| length as usize).product::<usize>());
    if is_cooperative && blocks > MULTIPROCESSORS * blocks_per_multiprocessor(&kernel, threads, shared_bytes) {
        return Err(COOPERATIVE_LAUNCH_TOO_LARGE);
    }
    let parameters = read_parameters(&kernel, &request)?;
    let launch = ptx::Launch { grid, block, shared_bytes, parameters, is_cooperative };
    sim.enqueue(stream, Work::Kernel { kernel, launch, code })
}

exports!(
    #[Health]
    fn cuLaunchKernel(
        sim: &mut Sim,
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        values: Ptr<Ptr<u8>>,
        extra: Ptr<Ptr<u8>>,
    ) -> Result {
        let grid = [grid_x, grid_y, grid_z];
        let block = [block_x, block_y, block_z];
        launch(sim, Request { function, grid, block, shared_bytes, stream, values, extra, is_cooperative: false })
    }

    #[Health]
    fn cuLaunchCooperativeKernel(
        sim: &mut Sim,
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        values: Ptr<Ptr<u8>>,
    ) -> Result {
        let grid = [grid_x, grid_y, grid_z];
        let block = [block_x, block_y, block_z];
        let extra = Ptr::null();
        launch(sim, Request { function, grid, block, shared_bytes, stream, values, extra, is_cooperative: true })
    }

    #[Health]
    fn cuLaunchKernelEx(
        sim: &mut Sim,
        configuration: Ptr<Configuration>,
        function: Handle,
        values: Ptr<Ptr<u8>>,
        extra: Ptr<Ptr<u8>>,
    ) -> Result {
        let Configuration { grid, block, shared_bytes, stream, attributes, attribute_count } = configuration.get()?;
        let mut is_cooperative = false;
        for index in 0..attribute_count as usize {
            let attribute = attributes.at(index).get()?;
            match attribute.id {
                IGNORED_ATTRIBUTE => {}
                // It lets a kernel start before the one ahead of it ends, and never makes it.
                PROGRAMMATIC_SERIALIZATION_ATTRIBUTE => {}
                COOPERATIVE_ATTRIBUTE => is_cooperative = attribute.value[0] as u32 != 0,
                other => return Err(unsupported(&format!("launch attribute {other}"))),
            }
        }
        launch(sim, Request { function, grid, block, shared_bytes, stream, values, extra, is_cooperative })
    }

    #[Health]
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        sim: &mut Sim,
        blocks: Ptr<i32>,
        function: Handle,
        threads: i32,
        shared_bytes: usize,
    ) -> Result {
        let threads = usize::try_from(threads).ok().filter(|&threads| threads > 0).ok_or(INVALID_VALUE)?;
        let context = sim.current()?;
        let function = function_in(sim, context, function)?;
        blocks.set(blocks_per_multiprocessor(&find_function(sim, function)?.kernel, threads, shared_bytes) as i32)
    }
);
