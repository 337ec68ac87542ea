//! From statements to steps: blocks, branches and inlined calls. `ops` has the other instructions.

use super::block::{self, LOCAL, PARAMETERS};
use super::emit::{Lowering, Scope, Symbol};
use super::link::{Linker, place};
use super::number::Type;
use super::parse::{Function, Instruction, Operand, Source, Space, Statement};
use super::{Fault, Flow, Kernel, MAX_DEPTH, Module, Refusal, Step, ops, quote, vocabulary};
use crate::codes;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

const MAX_PARAMETER_BYTES: usize = 32_764;

pub(super) fn module<'a>(source: &'a Source<'a>, base: u64) -> Result<Module, Refusal> {
    for function in &source.functions {
        vocabulary::check(function.body.as_deref().unwrap_or_default())?;
    }
    let functions = source.functions.iter().map(|function| (function.name, function)).collect();
    let variables = source.variables.iter().map(|variable| (variable.name, variable)).collect();
    let mut linker = Linker {
        functions,
        variables,
        unreadable: &source.unreadable,
        base,
        data: Vec::new(),
        globals: HashMap::new(),
        statements: 0,
    };
    let mut kernels = HashMap::new();
    for function in source.functions.iter().filter(|function| function.is_kernel) {
        let kernel = kernel(&mut linker, function).unwrap_or_else(|why| Kernel {
            name: function.name.into(),
            refusal: Some(format!("kernel {}: {why}", quote(function.name))),
            ..Kernel::default()
        });
        // The limit on statements is the whole module's.
        linker.spend(0)?;
        kernels.insert(function.name.into(), Arc::new(kernel));
    }
    let mut variables = BTreeMap::new();
    for variable in source.variables.iter().filter(|variable| variable.space == Space::Global) {
        // One that no kernel uses does not stop the module from loading.
        if let Ok(address) = linker.global(variable, 0) {
            variables.insert(variable.name.into(), super::Variable { address, bytes: variable.bytes });
        }
    }
    Ok(Module { kernels, data: linker.data, variables })
}

fn kernel<'a>(linker: &mut Linker<'a>, function: &'a Function<'a>) -> Result<Kernel, Refusal> {
    let max_threads = function.max_threads.min(1024) as u32;
    let mut kernel = Kernel { name: function.name.into(), max_threads, columns: 1, ..Kernel::default() };
    let mut scope = Scope::default();
    let mut end = 0;
    for formal in &function.formals {
        let offset = place(&mut end, formal, MAX_PARAMETER_BYTES, "parameters")?;
        kernel.parameters.push((offset as usize, formal.bytes));
        scope.symbols.insert(formal.name, Symbol::Memory(PARAMETERS, offset));
    }
    let mut lowering = Lowering {
        linker,
        kernel,
        scopes: vec![scope],
        presets: HashMap::new(),
        shared: HashMap::new(),
        predicates: HashSet::new(),
        guard: None,
        way_out: None,
        depth: 0,
        carry: 0,
    };
    lowering.block(function.body.as_ref()?)?;
    lowering.guard = None;
    lowering.flow(Flow::Exit);
    Ok(lowering.kernel)
}

impl<'a> Lowering<'a, '_> {
    fn block(&mut self, statements: &'a [Statement<'a>]) -> Result<(), Refusal> {
        self.linker.spend(statements.len() + 1)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("blocks and calls nest more than {MAX_DEPTH} deep: the simulator has no recursion"));
        }
        let mut scope = Scope::default();
        for statement in statements {
            match statement {
                Statement::Label(name) => scope.symbols.insert(name, Symbol::Label(self.new_label())),
                Statement::Targets(name, labels) => scope.symbols.insert(name, Symbol::Targets(labels)),
                _ => None,
            };
        }
        self.scopes.push(scope);
        for statement in statements {
            match statement {
                Statement::Declare(variable) => self.declare(variable)?,
                Statement::Label(name) => {
                    let label = self.label(name)?;
                    self.kernel.labels[label] = self.kernel.steps.len();
                }
                Statement::Targets(..) => {}
                Statement::Instruction(instruction) => self.instruction(instruction).map_err(|why| {
                    if why.starts_with("line ") { why } else { format!("line {}: {why}", instruction.line) }
                })?,
                Statement::Block(inner) => self.block(inner)?,
            }
        }
        self.scopes.pop();
        self.depth -= 1;
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Result<(), Refusal> {
        self.guard = None;
        if let Some((name, wanted)) = instruction.guard {
            self.guard = Some((self.register(name)?, wanted));
        }
        match (instruction.opcode.trim_end_matches(".uni"), &instruction.operands[..]) {
            ("exit", []) => self.flow(Flow::Exit),
            ("ret", []) => self.flow(self.way_out.map_or(Flow::Exit, Flow::Branch)),
            ("bra", [Operand::Name(name, 0)]) => {
                let label = self.label(name)?;
                self.flow(Flow::Branch(label));
            }
            ("brx.idx", [index, Operand::Name(table, 0)]) => self.skippable(|this, _| this.switch(index, table))?,
            ("call", operands) => self.skippable(|this, end| this.call(operands, end))?,
            _ => ops::lower(self, instruction)?,
        }
        Ok(())
    }

    /// Lowers something of many steps, which a thread whose guard is false jumps over.
    fn skippable(&mut self, lower: impl FnOnce(&mut Self, usize) -> Result<(), Refusal>) -> Result<(), Refusal> {
        let end = self.new_label();
        if let Some((column, wanted)) = self.guard.take() {
            self.kernel.steps.push(Step { guard: Some((column, !wanted)), flow: Flow::Branch(end) });
        }
        lower(self, end)?;
        self.kernel.labels[end] = self.kernel.steps.len();
        Ok(())
    }

    fn switch(&mut self, index: &Operand<'a>, table: &'a str) -> Result<(), Refusal> {
        let Symbol::Targets(labels) = self.lookup(table)? else {
            return Err(format!("{} is not a table", quote(table)));
        };
        self.linker.spend(labels.len())?;
        let index = self.source(index, Type::U32)?;
        let chosen = self.column()?;
        for (case, name) in (0..).zip(labels) {
            self.act(block::map(chosen, [index], move |[index]| (index as u32 == case).into()));
            let flow = Flow::Branch(self.label(name)?);
            self.kernel.steps.push(Step { guard: Some((chosen, true)), flow });
        }
        Ok(())
    }

    fn call(&mut self, operands: &'a [Operand<'a>], end: usize) -> Result<(), Refusal> {
        let (results, name, arguments) = match operands {
            [Operand::Name(name, 0)] => (&[][..], *name, &[][..]),
            [Operand::Name(name, 0), Operand::List(arguments)] => (&[][..], *name, &arguments[..]),
            [Operand::List(results), Operand::Name(name, 0)] => (&results[..], *name, &[][..]),
            [Operand::List(results), Operand::Name(name, 0), Operand::List(arguments)] => {
                (&results[..], *name, &arguments[..])
            }
            _ => return Err("the simulator does not support a `call` through a pointer".into()),
        };
        if name == "__assertfail" {
            self.act(Box::new(|_, _| Err(Fault::Fatal(codes::ASSERT, "fails an assertion".into()))));
            return Ok(());
        }
        if let ("vprintf", [Operand::Name(format, 0), Operand::Name(values, 0)]) = (name, arguments)
            && let (Symbol::Memory(LOCAL, format), Symbol::Memory(LOCAL, values)) =
                (self.lookup(format)?, self.lookup(values)?)
        {
            self.act(ops::printf(LOCAL | format, LOCAL | values));
            return Ok(());
        }
        if name.starts_with("__cudaCDP")
            || name.starts_with("cudaLaunchDevice")
            || name.starts_with("cudaGetParameterBuffer")
        {
            return Err(format!("it calls {}, and the simulator does not support dynamic parallelism", quote(name)));
        }
        let callee = self.linker.functions.get(name).copied();
        let body = callee.map(|callee| callee.body.as_deref()).transpose()?.unwrap_or_default();
        let callee = callee.filter(|callee| callee.formals.len() == results.len() + arguments.len());
        let callee = callee.ok_or_else(|| format!("the simulator does not support this call of {}", quote(name)))?;
        self.linker.spend(callee.formals.len())?;
        let mut scope = Scope::default();
        for (formal, actual) in callee.formals.iter().zip(results.iter().chain(arguments)) {
            let symbol = match actual {
                Operand::Name(name, 0) if formal.space == Space::Parameter => self.lookup(name)?,
                _ => return Err(format!("the simulator passes only .param variables to {}", quote(name))),
            };
            scope.symbols.insert(formal.name, symbol);
        }
        let callers_scopes = std::mem::replace(&mut self.scopes, vec![scope]);
        let callers_way_out = self.way_out.replace(end);
        self.block(body)?;
        self.scopes = callers_scopes;
        self.way_out = callers_way_out;
        Ok(())
    }
}
