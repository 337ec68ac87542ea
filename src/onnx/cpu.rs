//! A model on ONNX Runtime's CPU provider, which is the body of a pipeline on the simulator.

use super::arrays::Feeds;
use super::file::ModelFile;
use super::library::{Runtime, c_text, hold_exit};
use super::operators;
use super::session::{Session, SessionOptions};
use super::tensor::HostTensor;
use crate::error::Result;
use crate::pipeline::Lane;

pub(super) fn open(runtime: &Runtime, file: &ModelFile) -> Result<Session> {
    let _held = hold_exit()?;
    let mut options = SessionOptions::for_cpu()?;
    if operators::has_packed_attention(file) {
        options.add_packed_attention()?;
    }
    Session::open(runtime, &c_text(file.path.as_str())?, &options).map_err(|failure| file.load_failure(failure))
}

pub(super) fn run(session: &Session, feeds: &Feeds, lane: &Lane) -> Result<()> {
    let _held = hold_exit()?;
    let mut inputs = Vec::new();
    for buffer in feeds.buffers(lane)? {
        let layout = buffer.layout().expect("a lane's arrays have layouts");
        inputs.push(HostTensor::new(&layout, |bytes| buffer.read(bytes))?);
    }
    let results = session.run_on_host(&feeds.names, &inputs)?;
    lane.set_output_layouts(results.iter().map(|result| result.tensor().layout.clone()).collect())?;
    for (output, result) in lane.outputs()?.iter().zip(&results) {
        output.write(result.bytes())?;
    }
    Ok(())
}
