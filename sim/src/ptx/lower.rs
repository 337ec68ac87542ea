//! From statements to steps: resolving names, laying out variables, and inlining calls.

use super::block::{self, Action, Column, DYNAMIC, LOCAL, PARAMETERS, SHARED};
use super::number::Type;
use super::parse::{Function, Instruction, Operand, Source, Space, Statement, Variable};
use super::{Fault, Flow, Kernel, MAX_BYTES, MAX_DEPTH, Module, Preset, Refusal, Step, ops, quote};
use crate::codes;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Statements in a whole module, with its calls inlined.
const MAX_STATEMENTS: usize = 1 << 20;
const MAX_COLUMNS: usize = 1 << 16;
const MAX_PARAMETER_BYTES: usize = 32_764;
const MAX_SHARED_BYTES: usize = 48 << 10;
const MAX_LOCAL_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
enum Symbol<'a> {
    Register(Column),
    /// A variable's window and its offset there.
    Memory(u64, u64),
    Label(usize),
    Targets(&'a [&'a str]),
}

#[derive(Default)]
struct Scope<'a> {
    symbols: HashMap<&'a str, Symbol<'a>>,
    /// `%r<5>` as `%r` and 5. Each register gets its column when it is first named.
    families: HashMap<&'a str, u64>,
}

struct Linker<'a> {
    functions: HashMap<&'a str, &'a Function<'a>>,
    variables: HashMap<&'a str, &'a Variable<'a>>,
    base: u64,
    data: Vec<u8>,
    /// The addresses of global variables, by where they are declared.
    globals: HashMap<*const Variable<'a>, u64>,
    statements: usize,
}

/// One kernel, on its way to being steps.
pub(super) struct Lowering<'a, 'l> {
    linker: &'l mut Linker<'a>,
    kernel: Kernel,
    /// The scopes of the function that is being lowered, outermost first.
    scopes: Vec<Scope<'a>>,
    presets: HashMap<Preset, Column>,
    shared: HashMap<*const Variable<'a>, u64>,
    guard: Option<(Column, bool)>,
    /// Where `ret` goes, inside a call.
    way_out: Option<usize>,
    depth: usize,
    /// The carry flag of `add.cc` and its kin.
    pub(super) carry: Column,
}

pub(super) fn module<'a>(source: &'a Source<'a>, base: u64) -> Result<Module, Refusal> {
    let functions = source.functions.iter().map(|function| (function.name, function)).collect();
    let variables = source.variables.iter().map(|variable| (variable.name, variable)).collect();
    let mut linker = Linker { functions, variables, base, data: Vec::new(), globals: HashMap::new(), statements: 0 };
    let mut kernels = HashMap::new();
    for function in source.functions.iter().filter(|function| function.is_kernel) {
        let kernel = kernel(&mut linker, function).map_err(|why| format!("kernel {}: {why}", quote(function.name)))?;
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
    let (presets, shared) = Default::default();
    let mut lowering = Lowering {
        linker,
        kernel,
        scopes: vec![scope],
        presets,
        shared,
        guard: None,
        way_out: None,
        depth: 0,
        carry: 0,
    };
    lowering.block(&function.body)?;
    lowering.guard = None;
    lowering.flow(Flow::Exit);
    Ok(lowering.kernel)
}

/// Gives a variable the next offset in a space whose used size is `end`.
fn place(end: &mut usize, variable: &Variable, limit: usize, what: &str) -> Result<u64, Refusal> {
    let offset = end.next_multiple_of(variable.align);
    *end = offset + variable.bytes;
    if *end > limit { Err(format!("its {what} take more than {limit} bytes")) } else { Ok(offset as u64) }
}

impl<'a> Linker<'a> {
    fn spend(&mut self, statements: usize) -> Result<(), Refusal> {
        self.statements += statements;
        if self.statements > MAX_STATEMENTS {
            return Err(format!("the module has more than {MAX_STATEMENTS} statements once its calls are inlined"));
        }
        Ok(())
    }

    fn global(&mut self, variable: &'a Variable<'a>, depth: usize) -> Result<u64, Refusal> {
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

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a function has a scope")
    }

    fn declare(&mut self, variable: &'a Variable<'a>) -> Result<(), Refusal> {
        if let Some(count) = variable.family {
            self.innermost().families.insert(variable.name, count);
        } else {
            let symbol = self.allocate(variable)?;
            self.innermost().symbols.insert(variable.name, symbol);
        }
        Ok(())
    }

    fn allocate(&mut self, variable: &'a Variable<'a>) -> Result<Symbol<'a>, Refusal> {
        Ok(match variable.space {
            Space::Register => Symbol::Register(self.column()?),
            Space::Global => Symbol::Memory(0, self.linker.global(variable, 0)?),
            Space::Shared if variable.bytes == 0 => Symbol::Memory(SHARED, DYNAMIC),
            Space::Shared => {
                let offset = match self.shared.get(&std::ptr::from_ref(variable)) {
                    Some(&offset) => offset,
                    None => place(&mut self.kernel.shared_bytes, variable, MAX_SHARED_BYTES, "shared variables")?,
                };
                self.shared.insert(variable, offset);
                Symbol::Memory(SHARED, offset)
            }
            // The arguments of a call are each thread's own.
            Space::Local | Space::Parameter => Symbol::Memory(
                LOCAL,
                place(&mut self.kernel.local_bytes, variable, MAX_LOCAL_BYTES, "local variables")?,
            ),
        })
    }

    fn lookup(&mut self, name: &'a str) -> Result<Symbol<'a>, Refusal> {
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = name[stem.len()..].parse::<u64>().ok();
        for index in (0..self.scopes.len()).rev() {
            if let Some(&symbol) = self.scopes[index].symbols.get(name) {
                return Ok(symbol);
            }
            if number.zip(self.scopes[index].families.get(stem)).is_some_and(|(number, &count)| number < count) {
                let symbol = Symbol::Register(self.column()?);
                self.scopes[index].symbols.insert(name, symbol);
                return Ok(symbol);
            }
        }
        match self.linker.variables.get(name) {
            Some(variable) => self.allocate(variable),
            None => Err(format!("{} is not declared, or the simulator does not support it", quote(name))),
        }
    }

    fn new_label(&mut self) -> usize {
        self.kernel.labels.push(0);
        self.kernel.labels.len() - 1
    }

    fn label(&mut self, name: &'a str) -> Result<usize, Refusal> {
        if let Symbol::Label(label) = self.lookup(name)? {
            Ok(label)
        } else {
            Err(format!("{} is not a label", quote(name)))
        }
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
        let callee =
            self.linker.functions.get(name).filter(|callee| callee.formals.len() == results.len() + arguments.len());
        let callee = *callee.ok_or_else(|| format!("the simulator does not support this call of {}", quote(name)))?;
        self.linker.spend(callee.formals.len())?;
        let mut scope = Scope::default();
        for (formal, actual) in callee.formals.iter().zip(results.iter().chain(arguments)) {
            let symbol = match actual {
                Operand::Name(name, 0) if formal.space == Space::Parameter => self.lookup(name)?,
                _ => return Err(format!("the simulator passes only .param variables to {}", quote(name))),
            };
            scope.symbols.insert(formal.name, symbol);
        }
        let caller = (std::mem::replace(&mut self.scopes, vec![scope]), self.way_out.replace(end));
        self.block(&callee.body)?;
        (self.scopes, self.way_out) = caller;
        Ok(())
    }
}

/// What the instructions are lowered with.
impl<'a> Lowering<'a, '_> {
    pub(super) fn flow(&mut self, flow: Flow) {
        self.kernel.steps.push(Step { guard: self.guard, flow });
    }

    pub(super) fn act(&mut self, action: Action) {
        self.flow(Flow::Do(action));
    }

    pub(super) fn column(&mut self) -> Result<Column, Refusal> {
        self.kernel.columns += 1;
        if self.kernel.columns > MAX_COLUMNS {
            return Err(format!("it has more than {MAX_COLUMNS} registers and constants"));
        }
        Ok(self.kernel.columns - 1)
    }

    fn preset(&mut self, preset: Preset) -> Result<Column, Refusal> {
        if let Some(&column) = self.presets.get(&preset) {
            return Ok(column);
        }
        let column = self.column()?;
        self.presets.insert(preset, column);
        self.kernel.presets.push((column, preset));
        Ok(column)
    }

    pub(super) fn constant(&mut self, value: u64) -> Result<Column, Refusal> {
        self.preset(Preset::Constant(value))
    }

    fn register(&mut self, name: &'a str) -> Result<Column, Refusal> {
        if let Symbol::Register(column) = self.lookup(name)? {
            Ok(column)
        } else {
            Err(format!("{} is not a register", quote(name)))
        }
    }

    pub(super) fn target(&mut self, operand: &Operand<'a>) -> Result<Column, Refusal> {
        match *operand {
            Operand::Name("_", 0) => self.column(),
            Operand::Name(name, 0) => self.register(name),
            _ => Err("a result must go to a register".into()),
        }
    }

    pub(super) fn source(&mut self, operand: &Operand<'a>, wanted: Type) -> Result<Column, Refusal> {
        match *operand {
            Operand::Number(literal) => self.constant(literal.as_type(wanted)),
            Operand::Not(name) => {
                let plain = self.register(name)?;
                let negated = self.column()?;
                self.act(block::map(negated, [plain], |[value]| !value));
                Ok(negated)
            }
            Operand::Name(name @ ("%globaltimer" | "%clock" | "%clock64"), 0) => {
                let column = self.column()?;
                self.act(ops::clock(column, name == "%globaltimer"));
                Ok(column)
            }
            Operand::Name(name, extra) => match (self.lookup(name), special(name)) {
                (Ok(Symbol::Register(column)), _) if extra == 0 => Ok(column),
                (Ok(Symbol::Memory(window, offset)), _) => {
                    // `ld.param` through a register must still find which kind of parameter it was.
                    let window = if window == PARAMETERS || wanted.bits == 64 && window == LOCAL { window } else { 0 };
                    self.constant(window | offset.wrapping_add(extra))
                }
                (Err(_), Some(preset)) => self.preset(preset),
                (found, _) => found.and(Err(format!("{} is not a value", quote(name)))),
            },
            _ => Err("an operand is not a single value".into()),
        }
    }

    /// An address as a column, what to add to it, and the window of the variable that it names, if it names one.
    pub(super) fn address(&mut self, operand: &Operand<'a>) -> Result<(Column, u64, Option<u64>), Refusal> {
        let Operand::Address(name, extra) = *operand else { return Err("an address must be in brackets".into()) };
        match (!name.is_empty()).then(|| self.lookup(name)).transpose()? {
            None => Ok((self.constant(0)?, extra, None)),
            Some(Symbol::Register(column)) => Ok((column, extra, None)),
            Some(Symbol::Memory(window, offset)) => Ok((self.constant(0)?, offset.wrapping_add(extra), Some(window))),
            Some(_) => Err(format!("{} is not an address", quote(name))),
        }
    }
}

fn special(name: &str) -> Option<Preset> {
    let (name, axis) = name.split_once('.').unwrap_or((name, ""));
    Some(match (name, ["x", "y", "z"].iter().position(|known| *known == axis)) {
        ("%tid", Some(axis)) => Preset::Thread(axis),
        ("%ntid", Some(axis)) => Preset::BlockSize(axis),
        ("%ctaid", Some(axis)) => Preset::Block(axis),
        ("%nctaid", Some(axis)) => Preset::GridSize(axis),
        ("%laneid", None) => Preset::Lane,
        ("%warpid", None) => Preset::Warp,
        ("%lanemask_lt", None) => Preset::LaneMask { below: true, own: false, above: false },
        ("%lanemask_le", None) => Preset::LaneMask { below: true, own: true, above: false },
        ("%lanemask_eq", None) => Preset::LaneMask { below: false, own: true, above: false },
        ("%lanemask_ge", None) => Preset::LaneMask { below: false, own: true, above: true },
        ("%lanemask_gt", None) => Preset::LaneMask { below: false, own: false, above: true },
        ("%envreg1", None) => Preset::GridWorkspace(32),
        ("%envreg2", None) => Preset::GridWorkspace(0),
        ("%dynamic_smem_size", None) => Preset::DynamicShared,
        ("WARP_SZ", None) => Preset::Constant(32),
        _ => return None,
    })
}
