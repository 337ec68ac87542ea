//! Records, enums and the kinds of error, and the functions that read and write them.

use anyhow::Result;
use uniffi_meta::{EnumMetadata, FieldMetadata, RecordMetadata};

use super::types::{self, ERROR, ident};
use super::{access, block, doc};
use crate::interface::{Interface, comma_separated};

fn declared(interface: &Interface, field: &FieldMetadata) -> String {
    format!("{}: {}", ident(&field.name), types::spell(interface, &field.ty))
}

fn reads(interface: &Interface, fields: &[FieldMetadata]) -> String {
    comma_separated(
        fields.iter().map(|field| format!("{}: {}", ident(&field.name), types::read(interface, &field.ty, "self"))),
    )
}

/// `prefix` leads from the value to its fields.
fn writes(interface: &Interface, fields: &[FieldMetadata], prefix: &str) -> String {
    fields
        .iter()
        .map(|field| types::write(interface, &field.ty, &format!("{prefix}{}", ident(&field.name))) + "\n")
        .collect()
}

fn reader(name: &str, body: &str) -> String {
    block("extension Reader", &block(&format!("mutating func read{name}() -> {name}"), body))
}

fn writer(name: &str, body: &str) -> String {
    block("extension Writer", &block(&format!("mutating func write{name}(_ value: {name})"), body))
}

fn header(interface: &Interface, keyword: &str, name: &str, text: Option<&str>) -> String {
    let is_comparable = !interface.any_field_holds_object(name);
    let protocols = if is_comparable { ": Equatable, Hashable" } else { "" };
    let spelt = types::named(interface, name);
    format!("{}{}{keyword} {spelt}{protocols}", doc(text.unwrap_or_default()), access(interface, name))
}

pub fn record(interface: &Interface, record: &RecordMetadata) -> Result<String> {
    let name = &record.name;
    let access = access(interface, name);
    let mut body = String::new();
    let mut parameters = Vec::new();
    let mut assignments = String::new();
    for field in &record.fields {
        let declaration = declared(interface, field);
        body += &format!("{}{access}var {declaration}\n", doc(field.docstring.as_deref().unwrap_or_default()));
        parameters.push(match &field.default {
            Some(default) => format!("{declaration} = {}", types::default(default)?),
            None => declaration,
        });
        assignments += &format!("self.{0} = {0}\n", ident(&field.name));
    }
    body += &block(&format!("\n{access}init({})", parameters.join(", ")), &assignments);
    let parts = [
        block(&header(interface, "struct", name, record.docstring.as_deref()), &body),
        format!("extension {name}: Sendable {{}}\n"),
        reader(name, &format!("{name}({})", reads(interface, &record.fields))),
        writer(name, &writes(interface, &record.fields, "value.")),
    ];
    Ok(parts.join("\n"))
}

/// A variant crosses as its number, from 1, and then its fields.
pub fn enumeration(interface: &Interface, item: &EnumMetadata) -> String {
    if interface.is_error_kinds(&item.name) {
        return error_kinds(item);
    }
    let name = types::named(interface, &item.name);
    let mut cases = String::new();
    let mut read = String::new();
    let mut write = String::new();
    for (number, variant) in (1..).zip(&item.variants) {
        let case = ident(&variant.name);
        let fields = &variant.fields;
        let in_brackets = |list: String| if fields.is_empty() { list } else { format!("({list})") };
        let declarations = in_brackets(comma_separated(fields.iter().map(|field| declared(interface, field))));
        let bindings = in_brackets(comma_separated(fields.iter().map(|field| format!("let {}", ident(&field.name)))));
        cases += &format!("{}case {case}{declarations}\n", doc(variant.docstring.as_deref().unwrap_or_default()));
        read += &format!("case {number}: return .{case}{}\n", in_brackets(reads(interface, fields)));
        write += &format!("case .{case}{bindings}:\nwriteInteger(Int32({number}))\n{}", writes(interface, fields, ""));
    }
    read += "default: preconditionFailure(\"the library has a variant that this package lacks\")";
    let mut header = header(interface, "enum", &item.name, item.docstring.as_deref());
    if item.variants.iter().all(|variant| variant.fields.is_empty()) {
        header += ", CaseIterable";
    }
    let parts = [
        block(&header, &cases),
        format!("extension {name}: Sendable {{}}\n"),
        reader(&name, &block("switch readInteger(Int32.self)", &read)),
        writer(&name, &block("switch value", &write)),
    ];
    parts.join("\n")
}

/// The error type itself, and how it crosses, are written by hand.
fn error_kinds(item: &EnumMetadata) -> String {
    let mut cases = String::new();
    // A `catch` takes `Kind.closed` for a cast, so it needs each kind as a plain value too.
    let mut values = String::new();
    for variant in &item.variants {
        let case = ident(&variant.name);
        let doc = doc(variant.docstring.as_deref().unwrap_or_default());
        cases += &format!("{doc}case {case}\n");
        values += &format!("{doc}public static var {case}: Kind {{ .{case} }}\n");
    }
    let kind = block("/// What went wrong.\npublic enum Kind: CaseIterable, Sendable", &cases);
    block(&format!("extension {ERROR}"), &format!("{kind}\n{values}"))
}
