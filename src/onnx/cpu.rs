//! A model on ONNX Runtime's CPU provider, which is the body of a pipeline on the simulator.

use super::arrays::{Feeds, TokenLimits};
use super::file::ModelFile;
use super::library::Runtime;
use super::session::{Session, SessionOptions};
use super::tensor::HostTensor;
use super::verdicts::Verdicts;
use super::{attention_check, operators};
use crate::base::exit::InLibrary;
use crate::error::Result;
use crate::pipeline::Lane;

pub(super) fn open(runtime: &Runtime, file: &ModelFile, limits: Option<TokenLimits>) -> Result<Session> {
    let _inside = InLibrary::enter()?;
    let mut options = SessionOptions::for_cpu()?;
    if operators::has_packed_attention(file) {
        options.add_packed_attention()?;
    }
    if let Some(limits) = limits {
        attention_check::run(runtime, file, limits, &options)?;
    }
    file.open(runtime, options)
}

pub(super) fn run(session: &Session, feeds: &Feeds, lane: &Lane, verdicts: Option<&Verdicts>) -> Result<()> {
    let _inside = InLibrary::enter()?;
    let mut inputs = Vec::new();
    for buffer in feeds.buffers(lane)? {
        let layout = buffer.layout().expect("a lane's arrays have layouts");
        inputs.push(HostTensor::new(&layout, |bytes| buffer.read(bytes))?);
    }
    let results = session.run_on_host(&feeds.names, &inputs)?;
    let (results, marks) = results.split_at(feeds.own_outputs);
    if let Some(verdicts) = verdicts {
        verdicts.give_from_host(lane, marks)?;
    }
    lane.set_output_layouts(results.iter().map(|result| result.tensor().layout.clone()).collect())?;
    for (output, result) in lane.outputs()?.iter().zip(results) {
        output.write(result.bytes())?;
    }
    Ok(())
}
