//! Finds a module's kernels and variables by name.
//!
//! NVRTC makes an instance of a template only when it is asked for one, so the source may be loaded several times. Each
//! load has its own copy of the variables. A name is refused where that could change a result.

use super::compile::Source;
use super::loaded::Loaded;
use super::names;
use super::outline::{Outline, Space};
use super::variables::Code;
use crate::context::Shared;
use crate::error::{CudaError, Result, bail};
use std::collections::BTreeSet;
use std::sync::Arc;

const INSTANTIATE_IN_SOURCE: &str = "instantiate the templates in the source, as in `template __global__ void \
                                     fill<float>(float*);`, or compile it once for each";

pub(super) struct Loads {
    source: Option<Source>,
    all: Vec<Arc<Code>>,
    /// Until a kernel or a variable is given out, the load holds no state, and another can take its place.
    is_in_use: bool,
}

impl Loads {
    pub(super) fn new(first: Loaded, source: Option<Source>) -> Self {
        Self { source, all: vec![Code::new(first)], is_in_use: false }
    }

    /// The load that has the kernel, and its symbol there.
    pub(super) fn kernel(&mut self, context: &Shared, name: &str) -> Result<(Arc<Code>, String)> {
        let _active = context.core.activate()?;
        let found = match self.loaded_kernel(name)? {
            Some(found) => found,
            None => self.instantiate(context, name)?,
        };
        self.is_in_use = true;
        Ok(found)
    }

    fn kernels(&self) -> Result<Vec<String>> {
        let mut symbols = BTreeSet::new();
        for code in &self.all {
            symbols.extend(code.loaded.kernels()?);
        }
        Ok(symbols.into_iter().collect())
    }

    fn loaded_kernel(&self, name: &str) -> Result<Option<(Arc<Code>, String)>> {
        let symbols = self.kernels()?;
        let Some(symbol) = names::find(name, &symbols)? else { return Ok(None) };
        for code in &self.all {
            if code.loaded.kernels()?.contains(symbol) {
                return Ok(Some((code.clone(), symbol.clone())));
            }
        }
        Ok(None)
    }

    fn instantiate(&mut self, context: &Shared, name: &str) -> Result<(Arc<Code>, String)> {
        let symbols = self.kernels()?;
        let known = if symbols.is_empty() { String::new() } else { format!(" (it has {})", names::list(&symbols)) };
        let missing = format!("the module has no kernel `{name}`{known}");
        let Some(source) = &self.source else { bail!(NotFound, "{missing}") };
        if !name.contains('<') || name.contains('\0') {
            bail!(NotFound, "{missing}: name a template with its arguments, as in `fill<float>`");
        }
        let (image, symbol) = source.instantiate(name).map_err(|error| match error {
            CudaError::Compile(log) => CudaError::NotFound(format!("{missing}, and with that instance {log}")),
            other => other,
        })?;
        // It may be another spelling of an instance that is loaded.
        if let Some(found) = self.loaded_kernel(&symbol)? {
            return Ok(found);
        }
        let code = Code::new(Loaded::users(&context.core, &image, name)?);
        if !self.is_in_use {
            self.all.clear();
        } else if let Some(outline) = &code.loaded.outline {
            self.refuse_second_copy(outline, &symbol, name)?;
        }
        self.all.push(code.clone());
        Ok((code, symbol))
    }

    /// Two copies of a constant stay the same, unless the user can write one.
    fn refuse_second_copy(&self, outline: &Outline, symbol: &str, name: &str) -> Result<()> {
        for variable in outline.kernels.get(symbol).into_iter().flat_map(|kernel| &kernel.variables) {
            let is_written = outline.variables[variable] == Space::Global;
            if self.all.iter().any(|code| code.has_given_out(variable) || (is_written && uses(code, variable))) {
                let variable = names::list([variable]);
                bail!(InvalidArgument, "`{name}` would have its own copy of {variable}: {INSTANTIATE_IN_SOURCE}");
            }
        }
        Ok(())
    }

    /// The load whose kernels use the variable, and its symbol there.
    pub(super) fn variable(&mut self, name: &str) -> Result<(Arc<Code>, String)> {
        let symbols = self.variables();
        let symbol = names::find(name, &symbols)?.map_or(name, String::as_str);
        let users: Vec<_> = self.all.iter().filter(|code| uses(code, symbol)).collect();
        if users.len() > 1 {
            bail!(InvalidArgument, "each instance has its own copy of `{name}`: {INSTANTIATE_IN_SOURCE}");
        }
        self.is_in_use = true;
        Ok((users.first().copied().unwrap_or(&self.all[0]).clone(), symbol.to_owned()))
    }

    /// The symbols of its variables, as far as PTX shows them.
    fn variables(&self) -> Vec<String> {
        let outlines = self.all.iter().filter_map(|code| code.loaded.outline.as_ref());
        let symbols: BTreeSet<_> = outlines.flat_map(|outline| outline.variables.keys().cloned()).collect();
        symbols.into_iter().collect()
    }

    /// Those that a kernel uses, which leaves out the many that NVIDIA's headers define.
    pub(super) fn used_variables(&self) -> Vec<String> {
        self.variables().into_iter().filter(|symbol| self.all.iter().any(|code| uses(code, symbol))).collect()
    }
}

fn uses(code: &Code, variable: &str) -> bool {
    code.loaded.outline.as_ref().is_some_and(|outline| outline.uses(variable))
}
