//! What a module's kernels share: its functions, and the places of its variables.

use super::parse::{Function, Operand, Variable};
use super::{MAX_BYTES, MAX_DEPTH, Refusal, quote};
use std::collections::HashMap;

/// Statements in a whole module, with its calls inlined.
const MAX_STATEMENTS: usize = 1 << 20;

pub(super) struct Linker<'a> {
    pub(super) functions: HashMap<&'a str, &'a Function<'a>>,
    pub(super) variables: HashMap<&'a str, &'a Variable<'a>>,
    pub(super) base: u64,
    pub(super) data: Vec<u8>,
    /// The addresses of global variables, by where they are declared.
    pub(super) globals: HashMap<*const Variable<'a>, u64>,
    pub(super) statements: usize,
}

/// Gives a variable the next offset in a space whose used size is `end`.
pub(super) fn place(end: &mut usize, variable: &Variable, limit: usize, what: &str) -> Result<u64, Refusal> {
    let offset = end.next_multiple_of(variable.align);
    *end = offset + variable.bytes;
    if *end > limit { Err(format!("its {what} take more than {limit} bytes")) } else { Ok(offset as u64) }
}

impl<'a> Linker<'a> {
    pub(super) fn spend(&mut self, statements: usize) -> Result<(), Refusal> {
        self.statements += statements;
        if self.statements > MAX_STATEMENTS {
            return Err(format!("the module has more than {MAX_STATEMENTS} statements once its calls are inlined"));
        }
        Ok(())
    }

    pub(super) fn global(&mut self, variable: &'a Variable<'a>, depth: usize) -> Result<u64, Refusal> {
        if let Some(&address) = self.globals.get(&std::ptr::from_ref(variable)) {
            return Ok(address);
        }
        let mut end = self.data.len();
        let offset = place(&mut end, variable, MAX_BYTES, "global variables")?;
        self.data.resize(end, 0);
        self.globals.insert(variable, self.base + offset);
        let width = variable.element.bytes();
        for (index, value) in variable.initial.iter().enumerate() {
            let target = if let Operand::Name(name, _) = value { self.variables.get(name).copied() } else { None };
            let value = match (value, target) {
                (Operand::Number(literal), _) => literal.as_type(variable.element),
                (Operand::Name(_, extra), Some(target)) if depth < MAX_DEPTH => {
                    self.global(target, depth + 1)?.wrapping_add(*extra)
                }
                _ => {
                    return Err(format!(
                        "the simulator does not support the initial value of {}",
                        quote(variable.name)
                    ));
                }
            };
            self.data[offset as usize + index * width..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        Ok(self.base + offset)
    }
}
