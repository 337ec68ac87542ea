//! Reading an ONNX file, and handing it to ONNX Runtime, with errors that name it.

use super::library::{Failure, Runtime, c_text};
use super::proto::{Dimension, Entry, Graph, Model, Opset};
use super::session::{Session, SessionOptions};
use super::{external_data, functions};
use crate::error::{CudaError, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use prost::Message;
use prost::bytes::Bytes;
use std::io::ErrorKind;

/// The most that Protocol Buffers can hold.
const MAX_BYTES: u64 = i32::MAX as u64;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const PLACEHOLDERS: [&str; 7] = ["?", "*", "-1", "none", "null", "unk", "unknown"];

pub(super) struct ModelFile {
    /// As it was given. Its external data lies beside this path, and not beside the target of a link.
    pub(super) path: Utf8PathBuf,
    /// With the file's own functions written out.
    pub(super) graph: Graph,
    pub(super) metadata: Vec<Entry>,
    ir_version: Option<i64>,
    opsets: Vec<Opset>,
    /// What the locations of its external data are relative to.
    data_folder: Utf8PathBuf,
    /// If so, ONNX Runtime is given `graph`, and not the file.
    is_changed: bool,
}

/// Takes away the names that exporters give an axis that has none. ONNX Runtime, too, takes axes of one name to agree.
fn drop_placeholders(graph: &mut Graph) -> bool {
    let mut is_changed = false;
    let values = graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.inner_values);
    for shape in values.filter_map(|value| value.kind.as_mut()?.tensor.as_mut()?.shape.as_mut()) {
        for Dimension { name, .. } in &mut shape.axes {
            is_changed |= name.take_if(|name| PLACEHOLDERS.contains(&name.to_lowercase().as_str())).is_some();
        }
    }
    for attribute in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        is_changed |= attribute.graph.as_mut().is_some_and(drop_placeholders);
    }
    is_changed
}

fn read_bytes(path: &Utf8Path) -> Result<Vec<u8>> {
    let unreadable = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => CudaError::NotFound(format!("there is no ONNX file {path}")),
        ErrorKind::OutOfMemory => CudaError::OutOfMemory(format!("there is not enough memory to read {path}")),
        _ => CudaError::InvalidArgument(format!("{path} cannot be read: {error}")),
    };
    let details = path.metadata().map_err(unreadable)?;
    if !details.is_file() {
        bail!(InvalidArgument, "{path} is a folder or a device: give the path of an .onnx file");
    }
    if details.len() > MAX_BYTES {
        bail!(TooLarge, "{path} is past the 2 GiB that an ONNX file can hold: save its weights as external data");
    }
    std::fs::read(path).map_err(unreadable)
}

impl ModelFile {
    pub(super) fn read(path: &Utf8Path) -> Result<Self> {
        let bytes = read_bytes(path)?;
        if bytes.is_empty() {
            bail!(InvalidArgument, "{path} is empty: download or export it again");
        }
        if bytes.starts_with(LFS_POINTER) {
            bail!(InvalidArgument, "{path} is a Git LFS pointer, and not the model: run `git lfs pull`");
        }
        let model = Model::decode(Bytes::from(bytes))
            .or_else(|error| bail!(InvalidArgument, "{path} is damaged, or is not an ONNX file ({error})"))?;
        let Some(mut graph) = model.graph else {
            bail!(InvalidArgument, "{path} is damaged, or is not an ONNX file (it has no graph)");
        };
        functions::inline(&mut graph, &model.functions)
            .or_else(|fault| bail!(InvalidArgument, "{path} is damaged: {fault}"))?;
        let mut opsets = model.opsets;
        for opset in model.functions.into_iter().flat_map(|function| function.opsets) {
            if opsets.iter().all(|known| known.domain != opset.domain) {
                opsets.push(opset);
            }
        }
        let had_placeholders = drop_placeholders(&mut graph);
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".into());
        let real_folder = external_data::follow_links(&mut graph, path, folder);
        Ok(Self {
            path: path.to_owned(),
            graph,
            metadata: model.metadata,
            ir_version: model.ir_version,
            opsets,
            is_changed: had_placeholders || real_folder.is_some(),
            data_folder: real_folder.unwrap_or_else(|| folder.to_owned()),
        })
    }

    /// The version of ONNX's own operators that it uses.
    pub(super) fn opset(&self) -> i64 {
        let own = self.opsets.iter().find(|opset| matches!(opset.domain.as_str(), "" | "ai.onnx"));
        own.map_or(0, |opset| opset.version)
    }

    pub(super) fn replace_graph(&mut self, graph: Graph) {
        self.graph = graph;
        self.is_changed = true;
    }

    pub(super) fn open(&self, runtime: &Runtime, mut options: SessionOptions) -> Result<Session> {
        if !self.is_changed {
            let path = c_text(self.path.as_str())?;
            return Session::open(runtime, &path, &options).map_err(|failure| self.load_failure(failure));
        }
        options.find_external_data_in(&self.data_folder)?;
        let (graph, opsets) = (Some(self.graph.clone()), self.opsets.clone());
        let bytes = Model { ir_version: self.ir_version, graph, opsets, ..Model::default() }.encode_to_vec();
        Session::open_bytes(runtime, &bytes, &options).map_err(|failure| self.load_failure(failure))
    }

    pub(super) fn load_failure(&self, failure: Failure) -> CudaError {
        CudaError::InvalidArgument(format!("ONNX Runtime cannot load {}: {failure}", self.path))
    }
}
