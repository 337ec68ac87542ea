//! The generated half of the Swift SDK. bindings/swift has the other half, and `Bridge` there what this calls.

mod calls;
mod natives;
mod types;
mod values;

use anyhow::Result;
use uniffi_meta::{clone_fn_symbol_name, free_fn_symbol_name};

use crate::interface::{CRATE, Interface, Object, Role, indent, with_camel_case_names};

const HEAD: &str = "// Generated from src/cushare.udl and bindings/rules.toml. Do not edit.

internal import CushareFFI
import Foundation

/// A raw driver handle or address, for use with other CUDA libraries.
public typealias Address = UInt
";

/// `library` is where the native library was built.
pub fn generate(udl: &str, rules: &str, library: &str) -> Result<String> {
    let interface = &Interface::read(udl, rules)?;
    let mut parts = vec![HEAD.to_owned()];
    for call in &interface.functions {
        parts.push(calls::member(interface, call, None)?);
    }
    for (name, object) in &interface.objects {
        parts.push(class(interface, name, object)?);
    }
    for (name, callback) in &interface.callbacks {
        parts.push(natives::callback(interface, name, callback));
    }
    for record in &interface.records {
        parts.push(values::record(interface, record)?);
    }
    for item in &interface.enums {
        parts.push(values::enumeration(interface, item));
    }
    parts.push(natives::functions(interface, library));
    Ok(parts.join("\n"))
}

fn class(interface: &Interface, name: &str, object: &Object) -> Result<String> {
    let clone = clone_fn_symbol_name(CRATE, name);
    let free = free_fn_symbol_name(CRATE, name);
    let mut members = vec![format!(
        "private let rustHandle: UInt64
{}
init(rustHandle: UInt64) {{ self.rustHandle = rustHandle }}

deinit {{ callInfallibly {{ Functions.{free}(rustHandle, $0) }} }}

func cloneHandle() -> UInt64 {{ callInfallibly {{ Functions.{clone}(rustHandle, $0) }} }}
",
        interface.rules.of(name).swift_members
    )];
    for call in &object.calls {
        members.push(calls::member(interface, call, Some(name))?);
    }
    let mut protocols = vec!["@unchecked Sendable"];
    let traits =
        [(Role::Equals, "Equatable"), (Role::Hash, "Hashable"), (Role::Describe, "CustomDebugStringConvertible")];
    for (role, protocol) in traits {
        if object.calls.iter().any(|call| call.role == role) {
            protocols.push(protocol);
        }
    }
    let head = format!("{}{}", doc(&object.doc), access(interface, name));
    let header = format!("{head}final class {}: {}", types::named(interface, name), protocols.join(", "));
    Ok(block(&header, &members.join("\n")))
}

fn access(interface: &Interface, name: &str) -> &'static str {
    if interface.rules.of(name).plumbing { "" } else { "public " }
}

fn doc(text: &str) -> String {
    with_camel_case_names(text.trim()).lines().map(|line| format!("/// {line}").trim_end().to_owned() + "\n").collect()
}

fn block(header: &str, body: &str) -> String {
    format!("{header} {{\n{}}}\n", indent(body, 2))
}
