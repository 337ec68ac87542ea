//! Reading an ONNX file, with errors that name it.

use super::library::Failure;
use super::proto::{self, Entry, Function, Graph};
use crate::error::{CudaError, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use prost::Message;
use std::io::ErrorKind;

/// The most that Protocol Buffers can hold.
const MAX_BYTES: u64 = i32::MAX as u64;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

pub(super) struct ModelFile {
    /// As it was given. Its external data lies beside this path, and not beside the target of a link.
    pub(super) path: Utf8PathBuf,
    pub(super) graph: Graph,
    pub(super) metadata: Vec<Entry>,
    pub(super) functions: Vec<Function>,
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
        let model = proto::Model::decode(&bytes[..])
            .or_else(|error| bail!(InvalidArgument, "{path} is damaged, or is not an ONNX file ({error})"))?;
        let Some(graph) = model.graph else {
            bail!(InvalidArgument, "{path} is damaged, or is not an ONNX file (it has no graph)");
        };
        Ok(Self { path: path.to_owned(), graph, metadata: model.metadata, functions: model.functions })
    }

    pub(super) fn load_failure(&self, failure: Failure) -> CudaError {
        CudaError::InvalidArgument(format!("ONNX Runtime cannot load {}: {failure}", self.path))
    }
}
