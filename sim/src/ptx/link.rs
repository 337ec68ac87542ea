//! What a module's kernels share: its functions, and the places of its variables.

use super::parse::{Function, Operand, Variable};
use super::{MAX_BYTES, MAX_DEPTH, Refusal, quote};
use std::collections::HashMap;

/// Statements in a whole module, with its calls inlined.
const MAX_STATEMENTS: usize = 1 << 20;

pub(super) struct Linker<'a> {
    pub(super) functions: HashMap<&'a str, &'a Function<'a>>,
    pub(super) variables: HashMap<&'a str, &'a Variable<'a>>,
    /// Why a variable's declaration could not be read, by its name.
    pub(super) unreadable: &'a HashMap<&'a str, Refusal>,
    pub(super) base: u64,
    pub(super) data: Vec<u8>,
    /// The addresses of global variables, by where they are declared.
    pub(super) globals: HashMap<*const Variable<'a>, Result<u64, Refusal>>,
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

    /// Why a name that is neither a register nor a variable cannot be used.
    pub(super) fn explain_missing(&self, name: &str) -> Refusal {
        match (self.unreadable.get(name), self.functions.get(name)) {
            (Some(why), _) => format!("it uses {}, and {why}", quote(name)),
            (_, Some(function)) if function.is_kernel => {
                format!("it launches {}, and the simulator does not support dynamic parallelism", quote(name))
            }
            (_, Some(_)) => format!("the simulator does not support a pointer to the function {}", quote(name)),
            _ => format!("{} is not declared, or the simulator does not support it", quote(name)),
        }
    }

    pub(super) fn global(&mut self, variable: &'a Variable<'a>, depth: usize) -> Result<u64, Refusal> {
        if let Some(outcome) = self.globals.get(&std::ptr::from_ref(variable)) {
            return outcome.clone();
        }
        let outcome = self.initialise(variable, depth);
        self.globals.insert(variable, outcome.clone());
        outcome
    }

    fn initialise(&mut self, variable: &'a Variable<'a>, depth: usize) -> Result<u64, Refusal> {
        let mut end = self.data.len();
        let offset = place(&mut end, variable, MAX_BYTES, "global variables")?;
        self.data.resize(end, 0);
        // Its initial value may hold its own address.
        self.globals.insert(variable, Ok(self.base + offset));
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
