//! The classes that stand for Rust's objects, and the interfaces that Kotlin implements for Rust.

use anyhow::Result;
use uniffi_meta::{clone_fn_symbol_name, free_fn_symbol_name};

use super::{block, calls, kdoc, types};
use crate::interface::{CRATE, Interface, Object, Role, comma_separated};

/// `close` frees what an object stands for, and Rust then refuses its use. The few bytes of the handle itself stay
/// until the Cleaner runs, so no call can race with their freeing or be handed a dead pointer.
fn lifetime(name: &str) -> String {
    let clone = clone_fn_symbol_name(CRATE, name);
    let free = free_fn_symbol_name(CRATE, name);
    format!(
        "private val raw: Long = handle.value

/** What must stay reachable for as long as this object is. */
@get:JvmSynthetic @set:JvmSynthetic internal var kept: Any? = null

@get:JvmSynthetic internal val cleanable: java.lang.ref.Cleaner.Cleanable =
    raw.let {{ raw -> cleaner.register(this) {{ callRust {{ Functions.{free}(raw, it) }} }} }}

@JvmSynthetic internal fun cloneHandle(): Long = keeping(this) {{ callRust {{ Functions.{clone}(raw, it) }} }}
"
    )
}

pub fn class(interface: &Interface, name: &str, object: &Object) -> Result<String> {
    let mut members = vec![lifetime(name)];
    let mut factories = Vec::new();
    for call in &object.calls {
        match call.role {
            Role::Constructor if call.name == "new" || call.rule.kotlin_constructor => {
                members.push(calls::constructor(interface, call)?);
            }
            Role::Constructor => factories.push(calls::function(interface, call, Some(name))?),
            _ => members.push(calls::function(interface, call, Some(name))?),
        }
    }
    let rule = interface.rules.of(name);
    if !rule.kotlin_members.is_empty() {
        members.push(rule.kotlin_members);
    }
    if !factories.is_empty() {
        members.push(block("companion object", &factories.join("\n")));
    }
    let mut parents = Vec::new();
    if rule.kotlin_idioms {
        parents.push(format!("{name}Idioms()"));
    }
    if object.calls.iter().any(|call| call.role == Role::Close) {
        parents.push("AutoCloseable".into());
    }
    let extends = if parents.is_empty() { String::new() } else { format!(" : {}", parents.join(", ")) };
    Ok(block(&format!("class {name} internal constructor(handle: RawHandle){extends}"), &members.join("\n")))
}

pub fn callback_interface(interface: &Interface, name: &str, callback: &Object) -> String {
    let mut body = String::new();
    for call in &callback.calls {
        let parameter = |input: &uniffi_meta::FnParamMetadata| {
            format!("{}: {}", types::ident(&input.name), types::spell(interface, &input.ty))
        };
        let parameters = comma_separated(call.inputs.iter().map(parameter));
        let result = call.output.as_ref().map_or("Unit".into(), |ty| types::spell(interface, ty));
        body += &format!("{}fun {}({parameters}): {result}\n", kdoc(&call.doc), types::ident(&call.name));
    }
    let keyword = if callback.calls.len() == 1 { "fun interface" } else { "interface" };
    block(&format!("{keyword} {name}"), &body)
}
