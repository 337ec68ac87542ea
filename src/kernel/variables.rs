//! The `__constant__` and `__device__` variables that the user has asked for, which launches must be ordered against.

use super::loaded::Loaded;
use super::outline::Space;
use crate::base::access::Access;
use crate::context::{Context, Shared};
use crate::error::Result;
use crate::memory::Buffer;
use crate::stream::capture::Revision;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

struct Variable {
    buffer: Arc<Buffer>,
    /// Whether the launches from before it was asked for, which did not note their use of it, have finished.
    is_ordered: bool,
}

/// A module in the driver, with its variables. Their buffers hold the `Loaded`, so that cannot hold them.
pub(super) struct Code {
    pub(super) loaded: Arc<Loaded>,
    variables: Mutex<BTreeMap<String, Variable>>,
    /// It counts the variables. A graph from before one was asked for would not wait for writes to it.
    pub(super) revision: Revision,
}

impl Code {
    pub(super) fn new(loaded: Loaded) -> Arc<Self> {
        Arc::new(Self { loaded: Arc::new(loaded), variables: Mutex::default(), revision: Revision::default() })
    }

    pub(super) fn has_given_out(&self, symbol: &str) -> bool {
        self.variables.lock().contains_key(symbol)
    }

    pub(super) fn variable(&self, context: &Arc<Shared>, symbol: &str) -> Result<Option<Arc<Buffer>>> {
        if let Some(variable) = self.variables.lock().get(symbol).filter(|variable| variable.is_ordered) {
            return variable.buffer.try_clone().map(Some);
        }
        let found = {
            let _active = context.core.activate()?;
            self.loaded.variable(symbol)?
        };
        let Some((address, nbytes)) = found else { return Ok(None) };
        let context = Context::of(context.clone());
        // SAFETY: the driver gave the range, which lasts as long as the module. Kernels note their use from now on.
        let buffer = unsafe { context.borrow_buffer(address, nbytes, false, Box::new(self.loaded.clone())) }?;
        self.variables.lock().entry(symbol.into()).or_insert(Variable { buffer, is_ordered: false });
        self.revision.advance();
        context.synchronize()?;

        let mut variables = self.variables.lock();
        let variable = variables.get_mut(symbol).expect("none is ever removed");
        variable.is_ordered = true;
        variable.buffer.try_clone().map(Some)
    }

    /// The variables that a kernel may use, and how. With no PTX, it may write them all.
    #[inline]
    pub(super) fn used_by(&self, kernel: &str) -> Vec<(Arc<Buffer>, Access)> {
        if self.revision.is_first() {
            return Vec::new();
        }
        let outline = self.loaded.outline.as_ref();
        let mut used = Vec::new();
        for (symbol, variable) in self.variables.lock().iter() {
            if outline.is_none_or(|outline| outline.kernels[kernel].variables.contains(symbol)) {
                let is_constant = outline.and_then(|outline| outline.variables.get(symbol)) == Some(&Space::Constant);
                let access = if is_constant { Access::Read } else { Access::Write };
                used.push((variable.buffer.clone(), access));
            }
        }
        used
    }
}
