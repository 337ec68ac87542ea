//! The driver's exported functions, under the names and with the types that cuda.h gives them.

#![allow(non_snake_case, clippy::too_many_arguments)]

mod context;
mod copy;
mod device;
mod graph;
mod launch;
mod library;
mod lookup;
mod memory;
mod module;
mod nodes;
pub(crate) mod pointers;
mod refusal;
mod stream;
mod unsupported;

use crate::codes::{self, Code, Result};
use crate::machine::{FORKED, Sim, work::IN_HOST_FUNCTION};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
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

/// Exports each function without its first parameter, and lists their names and addresses in `functions`.
macro_rules! exports {
    ($(#[$needs:ident] fn $name:ident($sim:ident: &mut Sim $(, $argument:ident: $type:ty)* $(,)?) -> Result $body:block)*) => {
        pub(super) fn functions() -> Vec<(&'static str, usize)> {
            vec![$((stringify!($name), $name as *const () as usize)),*]
        }
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($argument: $type),*) -> crate::codes::Code {
                super::enter(stringify!($name), super::Needs::$needs, |$sim| $body)
            }
        )*
    };
}
use exports;

static MODELLED: LazyLock<BTreeMap<&str, usize>> = LazyLock::new(|| {
    let tables = [
        context::functions(),
        copy::functions(),
        device::functions(),
        graph::functions(),
        launch::functions(),
        library::functions(),
        lookup::functions(),
        memory::functions(),
        module::functions(),
        nodes::functions(),
        stream::functions(),
    ];
    tables.into_iter().flatten().collect()
});

/// The name of a modelled function as the table has it, or the empty name, which stands for all.
pub(crate) fn known_name(name: &[u8]) -> Option<&'static str> {
    MODELLED.keys().copied().chain([""]).find(|known| known.as_bytes() == name)
}

/// Of any exported function of the driver's.
fn address_of(name: &str) -> Option<usize> {
    static OTHERS: LazyLock<BTreeMap<&str, usize>> =
        LazyLock::new(|| unsupported::functions().into_iter().chain(context::explaining_functions()).collect());
    MODELLED.get(name).or_else(|| OTHERS.get(name)).copied()
}
