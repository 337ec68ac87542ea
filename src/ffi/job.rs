//! Requests and results for languages whose arrays UniFFI lends for only one call, and never to an async one.

use super::Release;
use crate::base::{heap, slot::Slot};
use crate::error::{Result, bail};
use crate::{Buffer, Input, Layout, Output, Pipeline, Request};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};

#[derive(Clone, Debug)]
pub struct JobInput {
    pub name: Option<String>,
    pub layout: Option<Layout>,
    pub buffer: Option<Arc<Buffer>>,
}

#[derive(Clone, Debug)]
pub struct JobRequest {
    pub inputs: Vec<JobInput>,
    pub outputs: Option<Vec<Layout>>,
    pub keep_on_device: bool,
}

pub struct Job(Slot<State>);

struct State {
    /// Taken when the job is run.
    work: Mutex<Option<(Arc<Pipeline>, Vec<Request<'static>>)>>,
    results: OnceLock<Vec<Vec<Output>>>,
}

impl JobInput {
    /// A host array takes its bytes off the front of `data`.
    fn into_input(self, data: &mut &[u8]) -> Result<Input<'static>> {
        let input = match (self.layout, self.buffer) {
            (None, Some(buffer)) => Input::on_device(&buffer)?,
            (Some(layout), None) => {
                let Some(bytes) = data.split_off(..layout.nbytes()?) else {
                    bail!(InvalidArgument, "an array of {layout} has only {} bytes", data.len());
                };
                Input::from_bytes(heap::copy_of(bytes)?, layout)
            }
            _ => bail!(InvalidArgument, "an input has either a layout or a buffer"),
        };
        Ok(match self.name {
            Some(name) => input.named(name),
            None => input,
        })
    }
}

impl Job {
    pub(super) fn new(pipeline: Arc<Pipeline>, mut data: &[u8], described: Vec<JobRequest>) -> Result<Self> {
        let has_buffers = described.iter().flat_map(|request| &request.inputs).any(|input| input.buffer.is_some());
        let mut requests = heap::with_capacity(described.len())?;
        for JobRequest { inputs, outputs, keep_on_device } in described {
            let inputs = inputs.into_iter().map(|input| input.into_input(&mut data)).collect::<Result<Vec<_>>>()?;
            let request = Request::new(inputs).keep_on_device(keep_on_device);
            requests.push(match outputs {
                Some(outputs) => request.expecting(outputs),
                None => request,
            });
        }
        if !data.is_empty() {
            bail!(
                InvalidArgument,
                "the arrays hold {} bytes more than their shapes and element types make",
                data.len()
            );
        }
        // The job may be run later, and on another thread, by which time its caller may have reused the buffers.
        if has_buffers {
            requests = match requests.len() {
                1 => vec![pipeline.snapshot(requests.remove(0))?],
                _ => pipeline.snapshot_many(requests)?,
            };
        }
        Ok(Self(Slot::new("job", State { work: Mutex::new(Some((pipeline, requests))), results: OnceLock::new() })))
    }

    fn take_work(&self) -> Result<(Arc<Pipeline>, Vec<Request<'static>>)> {
        let work = self.0.borrow()?.work.lock().take();
        work.map_or_else(|| bail!(InvalidArgument, "this job has been run already"), Ok)
    }

    fn keep(&self, results: Vec<Vec<Output>>) -> Result<Vec<Vec<Layout>>> {
        let layouts_of = |outputs: &Vec<Output>| outputs.iter().map(|output| output.layout().clone()).collect();
        Ok(self.0.borrow()?.results.get_or_init(|| results).iter().map(layouts_of).collect())
    }

    pub fn run(&self) -> Result<Vec<Vec<Layout>>> {
        let (pipeline, mut requests) = self.take_work()?;
        self.keep(match requests.len() {
            1 => vec![pipeline.serve(requests.remove(0))?],
            _ => pipeline.serve_many(requests)?,
        })
    }

    pub async fn run_async(&self) -> Result<Vec<Vec<Layout>>> {
        let (pipeline, mut requests) = self.take_work()?;
        self.keep(match requests.len() {
            1 => vec![pipeline.serve_async(requests.remove(0)).await?],
            _ => pipeline.serve_many_async(requests).await?,
        })
    }

    fn with_output<T>(&self, request: usize, output: usize, act: impl FnOnce(&Output) -> Result<T>) -> Result<T> {
        let state = self.0.borrow()?;
        match state.results.get().and_then(|results| results.get(request)?.get(output)) {
            Some(found) => act(found),
            None => bail!(InvalidArgument, "this job has no output {output} of a request {request}"),
        }
    }

    pub fn read_output(&self, request: usize, output: usize, out: &mut [u8]) -> Result<()> {
        self.with_output(request, output, |found| {
            let bytes = found.bytes()?;
            if bytes.len() != out.len() {
                bail!(
                    InvalidArgument,
                    "output {output} is {}, but the array for it has {} bytes",
                    found.layout(),
                    out.len()
                );
            }
            out.copy_from_slice(bytes);
            Ok(())
        })
    }

    pub fn device_output(&self, request: usize, output: usize) -> Result<Arc<Buffer>> {
        self.with_output(request, output, |found| found.buffer()?.try_clone())
    }
}

impl Release for Job {
    fn release(&self) {
        self.0.close();
    }
}
