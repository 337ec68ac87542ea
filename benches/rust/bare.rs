//! The baselines: the dense workload written straight onto the driver, with none of the SDK.

use crate::driver::{Driver, cu};
use crate::measure::Caller;
use crate::workload::{LAYERS, PTX, WIDTH, Workload};
use std::collections::HashMap;
use std::ffi::{CStr, CString};

const ROW_BYTES: usize = WIDTH * size_of::<f32>();
/// Packed totals are rounded up to this, so that their graphs recur.
const BUCKET: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A stream for each thread, and a call for each launch.
    Streams,
    /// A stream for each thread, and a cached graph for each size.
    Graph,
    /// Each batch is padded to its longest request, with a cached graph for each length.
    Padded,
    /// Each batch is laid end to end, with a cached graph for each rounded total.
    Packed,
}

pub struct Model<'a> {
    pub driver: &'a Driver,
    pub context: usize,
    module: usize,
    dense: usize,
    weights: Vec<usize>,
}

impl<'a> Model<'a> {
    /// Leaves device 0's primary context current.
    pub fn new(driver: &'a Driver, workload: &Workload) -> Self {
        cu!(driver, must cuInit(0));
        let context = cu!(driver, cuDevicePrimaryCtxRetain(0) -> out);
        cu!(driver, must cuCtxSetCurrent(context));
        let text = CString::new(PTX).expect("PTX has no NUL");
        let module = cu!(driver, cuModuleLoadData(text.as_ptr()) -> out);
        let upload = |weights: &Vec<f32>| {
            let address = cu!(driver, cuMemAlloc_v2(WIDTH * ROW_BYTES) -> out);
            cu!(driver, must cuMemcpyHtoD_v2(address, weights.as_ptr() as usize, WIDTH * ROW_BYTES));
            address
        };
        let mut model =
            Self { driver, context, module, dense: 0, weights: workload.weights.iter().map(upload).collect() };
        cu!(driver, must cuCtxSynchronize());
        model.dense = model.kernel(c"dense");
        model
    }

    pub fn kernel(&self, name: &CStr) -> usize {
        cu!(self.driver, cuModuleGetFunction(self.module, name.as_ptr()) -> out)
    }
}

/// One thread's stream, memory and graphs.
pub struct Worker<'a> {
    model: &'a Model<'a>,
    workload: &'a Workload,
    style: Style,
    stream: usize,
    host: [usize; 2],
    device: [usize; 2],
    graphs: HashMap<usize, usize>,
    starts: Vec<usize>,
}

impl<'a> Worker<'a> {
    pub fn new(model: &'a Model<'a>, workload: &'a Workload, style: Style, batch: usize) -> Self {
        let driver = model.driver;
        let bytes = (batch * workload.max_rows + BUCKET) * ROW_BYTES;
        cu!(driver, must cuCtxSetCurrent(model.context));
        let host = [(); 2].map(|()| cu!(driver, cuMemHostAlloc(bytes, 0) -> out));
        let device = [(); 2].map(|()| cu!(driver, cuMemAlloc_v2(bytes) -> out));
        let stream = cu!(driver, cuStreamCreate(1) -> out);
        Self { model, workload, style, stream, host, device, graphs: HashMap::new(), starts: Vec::new() }
    }

    fn enqueue(&self, rows: usize) {
        let driver = self.model.driver;
        let device = self.device;
        cu!(driver, must cuMemcpyHtoDAsync_v2(device[0], self.host[0], rows * ROW_BYTES, self.stream));
        for (layer, &weights) in self.model.weights.iter().enumerate() {
            let words = [device[layer % 2], weights, device[1 - layer % 2], rows];
            driver.launch(self.model.dense, rows, WIDTH as u32, self.stream, words);
        }
        cu!(driver, must cuMemcpyDtoHAsync_v2(self.host[1], device[LAYERS % 2], rows * ROW_BYTES, self.stream));
    }

    fn graph(&mut self, rows: usize) -> usize {
        if let Some(&graph) = self.graphs.get(&rows) {
            return graph;
        }
        let driver = self.model.driver;
        let mut captured = 0;
        cu!(driver, must cuStreamBeginCapture_v2(self.stream, 1));
        self.enqueue(rows);
        cu!(driver, must cuStreamEndCapture(self.stream, &mut captured));
        let graph = cu!(driver, cuGraphInstantiateWithFlags(captured, 0) -> out);
        cu!(driver, must cuGraphDestroy(captured));
        *self.graphs.entry(rows).or_insert(graph)
    }
}

impl Caller for Worker<'_> {
    fn call(&mut self, first: usize, results: &mut [Vec<f32>]) {
        let workload = self.workload;
        let driver = self.model.driver;
        let requests = first..first + results.len();
        let longest = requests.clone().map(|request| workload.rows_of(request)).max().unwrap_or(0);
        let mut rows = 0;
        self.starts.clear();
        for request in requests.clone() {
            let input = workload.input(request);
            // SAFETY: the pinned memory has room for a batch of the longest requests, and the GPU is not using it.
            unsafe {
                (self.host[0] as *mut f32).add(rows * WIDTH).copy_from_nonoverlapping(input.as_ptr(), input.len())
            };
            self.starts.push(rows);
            rows += if self.style == Style::Padded { longest } else { workload.rows_of(request) };
        }
        match self.style {
            Style::Streams => self.enqueue(rows),
            style => {
                let graph = self.graph(if style == Style::Packed { rows.next_multiple_of(BUCKET) } else { rows });
                cu!(driver, must cuGraphLaunch(graph, self.stream));
            }
        }
        cu!(driver, must cuStreamSynchronize(self.stream));
        for ((request, result), start) in requests.zip(results).zip(&self.starts) {
            let length = workload.input(request).len();
            // SAFETY: as above.
            let output = unsafe { std::slice::from_raw_parts((self.host[1] as *const f32).add(start * WIDTH), length) };
            result[..length].copy_from_slice(output);
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        let driver = self.model.driver;
        self.graphs.values().for_each(|&graph| cu!(driver, must cuGraphExecDestroy(graph)));
        self.host.into_iter().for_each(|host| cu!(driver, must cuMemFreeHost(host)));
        self.device.into_iter().for_each(|device| cu!(driver, must cuMemFree_v2(device)));
        cu!(driver, must cuStreamDestroy_v2(self.stream));
    }
}
