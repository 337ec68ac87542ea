//! What instructions are lowered with: resolving names, and adding steps and columns to a kernel.

use super::block::{self, Action, Column, DYNAMIC, LOCAL, PARAMETERS, SHARED};
use super::link::{Linker, place};
use super::number::Type;
use super::parse::{Operand, Space, Variable};
use super::{Flow, Kernel, Preset, Refusal, Step, quote};
use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

const MAX_COLUMNS: usize = 1 << 16;
const MAX_SHARED_BYTES: usize = 48 << 10;
const MAX_LOCAL_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub(super) enum Symbol<'a> {
    Register(Column),
    /// A variable's window and its offset there.
    Memory(u64, u64),
    Label(usize),
    Targets(&'a [&'a str]),
}

#[derive(Default)]
pub(super) struct Scope<'a> {
    pub(super) symbols: HashMap<&'a str, Symbol<'a>>,
    /// Declarations such as `%r<5>`. Each register gets its column when it is first named.
    pub(super) families: HashMap<&'a str, &'a Variable<'a>>,
}

/// One kernel, on its way to being steps.
pub(super) struct Lowering<'a, 'l> {
    pub(super) linker: &'l mut Linker<'a>,
    pub(super) kernel: Kernel,
    /// The scopes of the function that is being lowered, outermost first.
    pub(super) scopes: Vec<Scope<'a>>,
    pub(super) presets: HashMap<Preset, Column>,
    pub(super) shared: HashMap<*const Variable<'a>, u64>,
    /// The columns of the registers that were declared as `.pred`.
    pub(super) predicates: HashSet<Column>,
    pub(super) guard: Option<(Column, bool)>,
    /// Where `ret` goes, inside a call.
    pub(super) way_out: Option<usize>,
    pub(super) depth: usize,
    /// The carry flag of `add.cc` and its kin.
    pub(super) carry: Column,
}

impl<'a> Lowering<'a, '_> {
    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a function has a scope")
    }

    pub(super) fn declare(&mut self, variable: &'a Variable<'a>) -> Result<(), Refusal> {
        if variable.family.is_some() {
            self.innermost().families.insert(variable.name, variable);
        } else {
            let symbol = self.allocate(variable)?;
            self.innermost().symbols.insert(variable.name, symbol);
        }
        Ok(())
    }

    fn new_register(&mut self, variable: &Variable) -> Result<Symbol<'a>, Refusal> {
        let column = self.column()?;
        if variable.element.bits == 1 {
            self.predicates.insert(column);
        }
        Ok(Symbol::Register(column))
    }

    fn allocate(&mut self, variable: &'a Variable<'a>) -> Result<Symbol<'a>, Refusal> {
        Ok(match variable.space {
            Space::Register => self.new_register(variable)?,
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

    pub(super) fn lookup(&mut self, name: &'a str) -> Result<Symbol<'a>, Refusal> {
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = name[stem.len()..].parse::<u64>().ok();
        for index in (0..self.scopes.len()).rev() {
            if let Some(&symbol) = self.scopes[index].symbols.get(name) {
                return Ok(symbol);
            }
            if let Some(&family) = self.scopes[index].families.get(stem)
                && number.is_some()
                && number < family.family
            {
                let symbol = self.new_register(family)?;
                self.scopes[index].symbols.insert(name, symbol);
                return Ok(symbol);
            }
        }
        match self.linker.variables.get(name) {
            Some(variable) => self.allocate(variable),
            None => Err(self.linker.explain_missing(name)),
        }
    }

    pub(super) fn new_label(&mut self) -> usize {
        self.kernel.labels.push(0);
        self.kernel.labels.len() - 1
    }

    pub(super) fn label(&mut self, name: &'a str) -> Result<usize, Refusal> {
        if let Symbol::Label(label) = self.lookup(name)? {
            Ok(label)
        } else {
            Err(format!("{} is not a label", quote(name)))
        }
    }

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

    pub(super) fn register(&mut self, name: &'a str) -> Result<Column, Refusal> {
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
                self.predicates.insert(negated);
                self.act(block::map(negated, [plain], |[value]| !value));
                Ok(negated)
            }
            Operand::Name(name @ ("%globaltimer" | "%clock" | "%clock64"), 0) => {
                let column = self.column()?;
                self.act(clock(column, name == "%globaltimer"));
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
        // Each block is a cluster of its own, and all run on one multiprocessor.
        ("%clusterid", Some(axis)) => Preset::Block(axis),
        ("%nclusterid", Some(axis)) => Preset::GridSize(axis),
        ("%cluster_ctaid", Some(_)) | ("%cluster_ctarank" | "%is_explicit_cluster" | "%smid", None) => {
            Preset::Constant(0)
        }
        ("%cluster_nctaid", Some(_)) | ("%cluster_nctarank", None) => Preset::Constant(1),
        ("%dynamic_smem_size", None) => Preset::DynamicShared,
        ("WARP_SZ", None) => Preset::Constant(32),
        _ => return None,
    })
}

/// Wall time in nanoseconds. A kernel that reads `%globaltimer` is waiting, so it is made to leave the CPU.
fn clock(target: Column, sleeps: bool) -> Action {
    Box::new(move |block, threads| {
        if sleeps {
            std::thread::sleep(Duration::from_micros(200));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        threads.iter().for_each(|&thread| block.set(target, thread, now));
        Ok(())
    })
}
