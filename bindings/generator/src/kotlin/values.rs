//! Records, enums and exceptions, and the functions that read and write them.

use anyhow::Result;
use heck::ToShoutySnakeCase;
use uniffi_meta::{EnumMetadata, FieldMetadata, RecordMetadata, Type};

use super::types::{self, EXCEPTION, ident, is_index};
use super::{block, kdoc};
use crate::interface::{Interface, comma_separated, indent};

fn fields(interface: &Interface, fields: &[FieldMetadata]) -> Result<String> {
    let mut text = String::new();
    for field in fields {
        text += &kdoc(field.docstring.as_deref().unwrap_or_default());
        let ty = if is_index(&field.name, &field.ty) { "Int".into() } else { types::spell(interface, &field.ty) };
        text += &format!("val {}: {ty}", ident(&field.name));
        if let Some(default) = &field.default {
            text += &format!(" = {}", types::default(interface, default)?);
        }
        text += ",\n";
    }
    Ok(format!("(\n{})", indent(&text, 4)))
}

pub fn record(interface: &Interface, record: &RecordMetadata) -> Result<String> {
    let name = &record.name;
    let rule = interface.rules.of(name);
    let mut members = rule.kotlin_members;
    let constructor = if rule.kotlin_report {
        " internal constructor"
    } else if rule.kotlin_builder {
        let builder =
            format!("/** For Java, which has no named arguments. */\n@JvmStatic fun builder() = {name}Builder()");
        members += &block("companion object", &builder);
        ""
    } else if record.fields.iter().any(|field| field.default.is_some()) {
        " @JvmOverloads constructor"
    } else {
        ""
    };
    let parent = if rule.kotlin_idioms { format!(" : {name}Idioms()") } else { String::new() };
    let class =
        block(&format!("data class {name}{constructor}{}{parent}", fields(interface, &record.fields)?), &members);
    Ok(if rule.kotlin_builder { class + "\n" + &builder(interface, record) } else { class })
}

fn builder(interface: &Interface, record: &RecordMetadata) -> String {
    let name = &record.name;
    let mut body = format!("private var options = {name}()\n\n");
    for field in &record.fields {
        body += &kdoc(field.docstring.as_deref().unwrap_or_default());
        body += &setters(interface, field);
    }
    body += &format!("fun build(): {name} = options\n");
    kdoc(&format!("Makes [{name}] from Java. An option that is not set keeps its default."))
        + &block(&format!("class {name}Builder internal constructor()"), &body)
}

/// A list can also be given item by item. A map, such as `maxSizes`, gains an entry with each call of `maxSize`.
fn setters(interface: &Interface, field: &FieldMetadata) -> String {
    let option = ident(&field.name);
    let spell = |ty| types::spell(interface, ty);
    let setter = |name: &str, parameters: String, value: &str| {
        format!("fun {name}({parameters}) = apply {{ options = options.copy({option} = {value}) }}\n\n")
    };
    let ty = if let Type::Optional { inner_type } = &field.ty { inner_type } else { &field.ty };
    match ty {
        Type::Sequence { inner_type } => {
            setter(&option, format!("values: {}", spell(ty)), "values.toList()")
                + &setter(&option, format!("vararg values: {}", spell(inner_type)), "values.toList()")
        }
        Type::Map { key_type, value_type } => setter(
            option.trim_end_matches('s'),
            format!("key: {}, value: {}", spell(key_type), spell(value_type)),
            &format!("options.{option}.orEmpty() + (key to value)"),
        ),
        _ => setter(&option, format!("value: {}", spell(ty)), "value"),
    }
}

fn is_plain(item: &EnumMetadata) -> bool {
    item.variants.iter().all(|variant| variant.fields.is_empty())
}

pub fn enumeration(interface: &Interface, item: &EnumMetadata) -> Result<String> {
    let name = types::named(interface, &item.name);
    let mut body = String::new();
    for variant in &item.variants {
        let case = &variant.name;
        body += &kdoc(variant.docstring.as_deref().unwrap_or_default());
        body += &if name == EXCEPTION {
            let members = interface.rules.of(&format!("{}.{case}", item.name)).kotlin_members;
            block(&format!("class {case}(message: String) : {name}(message)"), &members)
        } else if is_plain(item) {
            format!("{},\n", case.to_shouty_snake_case())
        } else if variant.fields.is_empty() {
            format!("data object {case} : {name}()\n")
        } else {
            format!("data class {case}{} : {name}()\n", fields(interface, &variant.fields)?)
        };
    }
    let header = if name == EXCEPTION {
        // Unchecked, so that Java's lambdas can call the SDK.
        format!("sealed class {name}(message: String) : RuntimeException(message)")
    } else if is_plain(item) {
        format!("enum class {name}")
    } else {
        format!("sealed class {name}")
    };
    Ok(block(&header, &body))
}

fn reads(interface: &Interface, fields: &[FieldMetadata]) -> String {
    comma_separated(fields.iter().map(|field| {
        let conversion = if is_index(&field.name, &field.ty) { ".toInt()" } else { "" };
        types::read(interface, &field.ty) + conversion
    }))
}

fn writes(interface: &Interface, fields: &[FieldMetadata]) -> String {
    let write = |field: &FieldMetadata| {
        let conversion = if is_index(&field.name, &field.ty) { ".toLong()" } else { "" };
        types::write(interface, &field.ty, &format!("value.{}{conversion}", ident(&field.name))) + "\n"
    };
    fields.iter().map(write).collect()
}

fn wire(name: &str, read: &str, write: &str) -> String {
    let writer = block(&format!("internal fun Writer.write{name}(value: {name})"), write);
    format!("\ninternal fun Reader.read{name}(): {name} = {}\n\n{writer}", read.trim_end())
}

pub fn record_wire(interface: &Interface, record: &RecordMetadata) -> String {
    let name = &record.name;
    wire(name, &format!("{name}({})", reads(interface, &record.fields)), &writes(interface, &record.fields))
}

/// A variant crosses as its number, from 1, and then its fields.
pub fn enumeration_wire(interface: &Interface, item: &EnumMetadata) -> String {
    let name = types::named(interface, &item.name);
    if name != EXCEPTION && is_plain(item) {
        return wire(&name, &format!("{name}.entries[readInt() - 1]"), "writeInt(value.ordinal + 1)");
    }
    let mut read = String::new();
    let mut write = String::new();
    for (number, variant) in (1..).zip(&item.variants) {
        let case = format!("{name}.{}", variant.name);
        read += &if name == EXCEPTION {
            format!("{number} -> {case}(readString())\n")
        } else if variant.fields.is_empty() {
            format!("{number} -> {case}\n")
        } else {
            format!("{number} -> {case}({})\n", reads(interface, &variant.fields))
        };
        write +=
            &block(&format!("is {case} ->"), &format!("writeInt({number})\n{}", writes(interface, &variant.fields)));
    }
    read += "else -> error(\"the library has a variant that this jar lacks\")";
    wire(&name, &block("when (readInt())", &read), &block("when (value)", &write))
}
