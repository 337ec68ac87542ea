//! Reads the nodes of a captured graph, to learn which memory they touch. See Note [Handles].

use super::stream::RawGraph;
use super::{Failure, api, code, fetch};
use cudarc::driver::sys::{self, CUgraphNode, CUgraphNodeType, CUmemorytype};
use std::ffi::c_void;

/// The keys in a launch's `extra` list.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

pub(crate) enum Node {
    /// Each aligned word of its parameters. Any may be an address.
    Kernel(Vec<usize>),
    Copy([CopyEnd; 2]),
    Fill(usize),
    HostFunction,
    Other,
}

pub(crate) struct CopyEnd {
    pub(crate) address: usize,
    /// If not, it may be any memory, even ordinary host memory that the driver knows nothing of.
    pub(crate) is_said_to_be_on_device: bool,
}

/// One half of a `CUDA_MEMCPY3D`, whose enums in cudarc could not hold a newer driver's values.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct CopySide {
    position: [usize; 4],
    memory_type: u32,
    host: usize,
    device: usize,
    unused: [usize; 4],
}

#[repr(C)]
#[derive(Default)]
struct CopyParameters {
    sides: [CopySide; 2],
    extent: [usize; 3],
}

const _: () = assert!(size_of::<CopyParameters>() == size_of::<sys::CUDA_MEMCPY3D>());

impl RawGraph {
    pub(crate) fn nodes(self) -> Result<Vec<Node>, Failure> {
        let mut count = self.node_count()?;
        let mut handles = vec![std::ptr::null_mut(); count];
        // SAFETY: the list has room for `count` nodes.
        unsafe { api::cuGraphGetNodes(self.as_pointer(), handles.as_mut_ptr(), &mut count) }?;
        handles.into_iter().take(count).map(read).collect()
    }
}

fn read(node: CUgraphNode) -> Result<Node, Failure> {
    const KERNEL: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL as u32;
    const COPY: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMCPY as u32;
    const FILL: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMSET as u32;
    const HOST: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST as u32;
    // SAFETY: the pointer is to a local.
    match fetch(0, |kind| unsafe { api::cuGraphNodeGetType(node, kind) })? {
        KERNEL => parameter_words(node).map(Node::Kernel),
        COPY => copy_ends(node).map(Node::Copy),
        FILL => {
            // SAFETY: the struct holds only integers, and the pointer is to it.
            let fill = unsafe { fetch(std::mem::zeroed(), |fill| api::cuGraphMemsetNodeGetParams(node, fill)) }?;
            Ok(Node::Fill(fill.dst as usize))
        }
        HOST => Ok(Node::HostFunction),
        _ => Ok(Node::Other),
    }
}

fn copy_ends(node: CUgraphNode) -> Result<[CopyEnd; 2], Failure> {
    // SAFETY: the pointer is to a local with the layout of a `CUDA_MEMCPY3D`.
    let copy = fetch(CopyParameters::default(), |copy| unsafe { api::cuGraphMemcpyNodeGetParams(node, copy.cast()) })?;
    Ok(copy.sides.map(|side| match side.memory_type {
        host if host == CUmemorytype::CU_MEMORYTYPE_HOST as u32 => {
            CopyEnd { address: side.host, is_said_to_be_on_device: false }
        }
        other => CopyEnd {
            address: side.device,
            is_said_to_be_on_device: other != CUmemorytype::CU_MEMORYTYPE_UNIFIED as u32,
        },
    }))
}

fn parameter_words(node: CUgraphNode) -> Result<Vec<usize>, Failure> {
    // SAFETY: the struct holds only integers and pointers, and the pointer is to it.
    let launch = unsafe { fetch(std::mem::zeroed(), |launch| api::cuGraphKernelNodeGetParams_v2(node, launch)) }?;
    let mut words = Vec::new();
    if launch.kernelParams.is_null() {
        // SAFETY: the node owns its `extra` list and the buffer that it names.
        unsafe { add_words_of_extra(&mut words, launch.extra) };
        return Ok(words);
    }
    for index in 0.. {
        // SAFETY: the handles are the driver's own, and both pointers are to locals.
        let size = fetch(0, |size| unsafe {
            if launch.func.is_null() {
                return api::cuKernelGetParamInfo(launch.kern, index, &mut 0, size);
            }
            api::cuFuncGetParamInfo(launch.func, index, &mut 0, size)
        });
        match size {
            // The driver shows the count of parameters only by failing past it.
            Err(Failure { code: code::INVALID_VALUE, .. }) => break,
            // SAFETY: the node owns a pointer to a value of this size for each of the kernel's parameters.
            size => unsafe { add_words(&mut words, launch.kernelParams.add(index).read(), size?) },
        }
    }
    Ok(words)
}

/// # Safety
/// `extra` is null, or a list of keys and values as `cuLaunchKernel` takes it.
unsafe fn add_words_of_extra(words: &mut Vec<usize>, mut extra: *mut *mut c_void) {
    let mut buffer = std::ptr::null_mut();
    let mut size = 0;
    // SAFETY: the caller's word. Each key before the end is followed by its value.
    unsafe {
        while !extra.is_null() && extra.read() as usize != END {
            let value = extra.add(1).read();
            match extra.read() as usize {
                BUFFER_POINTER => buffer = value,
                BUFFER_SIZE => size = value.cast::<usize>().read(),
                _ => {}
            }
            extra = extra.add(2);
        }
        add_words(words, buffer, size);
    }
}

/// # Safety
/// `value` is null, or points to `size` bytes.
unsafe fn add_words(words: &mut Vec<usize>, value: *const c_void, size: usize) {
    if value.is_null() {
        return;
    }
    for index in 0..size / size_of::<usize>() {
        // SAFETY: the caller's word.
        words.push(unsafe { value.cast::<usize>().add(index).read_unaligned() });
    }
}
