//! The driver's exported functions, under the names and with the types that cuda.h gives them.

#![allow(non_snake_case, clippy::too_many_arguments)]

mod context;
mod copy;
mod graph;
mod memory;
mod module;
mod nodes;
pub(crate) mod pointers;
mod stream;
mod unsupported;

use crate::codes::{self, Code, Result};
use crate::machine::{FORKED, Sim, work::IN_HOST_FUNCTION};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

/// What is checked before a call. Each kind adds to the one above.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Needs {
    Nothing,
    Init,
    /// No fault so far.
    Health,
    /// No capture that forbids it. Alone of these last three, it is allowed in a host function.
    Query,
    NoCapture,
}

fn enter(function: &'static str, needs: Needs, body: impl FnOnce(&mut Sim) -> Result) -> Code {
    if FORKED.load(Relaxed) {
        return codes::NOT_INITIALIZED;
    }
    let call = || {
        let sim = &mut Sim::lock();
        sim.note_call(function)?;
        if needs >= Needs::Init && !sim.initialised {
            return Err(codes::NOT_INITIALIZED);
        }
        if needs >= Needs::Health {
            sim.check_fault()?;
            if needs != Needs::Query && IN_HOST_FUNCTION.get() {
                return Err(codes::NOT_PERMITTED);
            }
        }
        if needs >= Needs::Query {
            sim.forbid_during_capture()?;
        }
        body(sim)
    };
    catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(codes::UNKNOWN)).err().unwrap_or(0)
}

/// Exports each function without its first parameter, and lists their names in `NAMES`.
macro_rules! exports {
    ($(#[$needs:ident] fn $name:ident($sim:ident: &mut Sim $(, $argument:ident: $type:ty)* $(,)?) -> Result $body:block)*) => {
        pub(super) const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($argument: $type),*) -> crate::codes::Code {
                super::enter(stringify!($name), super::Needs::$needs, |$sim| $body)
            }
        )*
    };
}
use exports;

/// The name of a modelled function as the table has it, or the empty name, which stands for all.
pub(crate) fn known_name(name: &[u8]) -> Option<&'static str> {
    let tables =
        [&[""], context::NAMES, copy::NAMES, graph::NAMES, memory::NAMES, module::NAMES, nodes::NAMES, stream::NAMES];
    tables.into_iter().flatten().copied().find(|known| known.as_bytes() == name)
}
