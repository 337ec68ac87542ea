//! How each UDL type is spelt in Kotlin, and how its values cross to and from Rust.

use anyhow::{Result, bail};
use heck::{ToLowerCamelCase, ToShoutySnakeCase};
use uniffi_meta::{DefaultValueMetadata, LiteralMetadata, Type};

use crate::interface::{Interface, is_callback};

pub const EXCEPTION: &str = "CudaException";

const KEYWORDS: &str = "as break class continue do else false for fun if in interface is null object package return \
                        super this throw true try typealias typeof val var when while";

pub fn ident(name: &str) -> String {
    let name = name.to_lower_camel_case();
    if KEYWORDS.split(' ').any(|keyword| keyword == name) { format!("`{name}`") } else { name }
}

pub fn is_size(ty: &Type) -> bool {
    ty.name() == Some("Size")
}

/// Kotlin's collections are indexed by `Int`.
pub fn is_index(name: &str, ty: &Type) -> bool {
    name == "index" && is_size(ty)
}

pub fn named(interface: &Interface, name: &str) -> String {
    if interface.is_error_kinds(name) { EXCEPTION.to_owned() } else { interface.type_name(name) }
}

pub fn spell(interface: &Interface, ty: &Type) -> String {
    let inner = |ty| spell(interface, ty);
    match ty {
        Type::Boolean => "Boolean".into(),
        Type::Int32 => "Int".into(),
        Type::Int64 | Type::Custom { .. } => "Long".into(),
        Type::Float32 => "Float".into(),
        Type::Float64 => "Double".into(),
        Type::String => "String".into(),
        Type::Bytes => "ByteArray".into(),
        Type::Optional { inner_type } => format!("{}?", inner(inner_type)),
        Type::Sequence { inner_type } => format!("List<{}>", inner(inner_type)),
        Type::Map { key_type, value_type } => format!("Map<{}, {}>", inner(key_type), inner(value_type)),
        other => named(interface, other.name().expect("`Interface` refuses every other type")),
    }
}

pub fn default(interface: &Interface, value: &DefaultValueMetadata) -> Result<String> {
    let DefaultValueMetadata::Literal(literal) = value else { bail!("a default must be a literal") };
    Ok(match literal {
        LiteralMetadata::Boolean(flag) => flag.to_string(),
        LiteralMetadata::String(text) => format!("{text:?}").replace('$', "\\$"),
        LiteralMetadata::Int(number, ..) => number.to_string(),
        LiteralMetadata::Float(text, Type::Float32) => format!("{text}f"),
        LiteralMetadata::Float(text, _) => text.clone(),
        LiteralMetadata::Enum(variant, ty) => format!("{}.{}", spell(interface, ty), variant.to_shouty_snake_case()),
        LiteralMetadata::EmptySequence => "listOf()".into(),
        LiteralMetadata::None => "null".into(),
        LiteralMetadata::Some { inner } => default(interface, inner)?,
        other => bail!("the default {other:?} is not supported"),
    })
}

/// An expression that gives `value` as the C function takes it.
pub fn lower(interface: &Interface, ty: &Type, value: &str) -> String {
    match ty {
        Type::Boolean => format!("lowerBoolean({value})"),
        Type::Int32 | Type::Int64 | Type::Custom { .. } | Type::Float32 | Type::Float64 => value.into(),
        Type::String => format!("lowerString({value})"),
        Type::Object { name, .. } if is_callback(ty) => format!("{name}Table.insert({value})"),
        Type::Object { .. } => format!("{value}.cloneHandle()"),
        _ => format!("lower {{ {} }}", write(interface, ty, value)),
    }
}

/// An expression that gives the value of what a C function returned.
pub fn lift(interface: &Interface, ty: &Type, raw: &str) -> String {
    match ty {
        Type::Boolean => format!("liftBoolean({raw})"),
        Type::Int32 | Type::Int64 | Type::Custom { .. } | Type::Float32 | Type::Float64 => raw.into(),
        Type::String => format!("liftString({raw})"),
        Type::Object { name, .. } if is_callback(ty) => format!("{name}Table.remove({raw})"),
        Type::Object { name, .. } => format!("{name}(RawHandle({raw}))"),
        _ => format!("lift({raw}) {{ {} }}", read(interface, ty)),
    }
}

/// A statement, within a `Writer`, that writes `value`.
pub fn write(interface: &Interface, ty: &Type, value: &str) -> String {
    let item = |ty| write(interface, ty, "it");
    match ty {
        Type::Object { .. } => format!("writeLong({})", lower(interface, ty, value)),
        Type::Optional { inner_type } => format!("writeOptional({value}) {{ {} }}", item(inner_type)),
        Type::Sequence { inner_type } => format!("writeList({value}) {{ {} }}", item(inner_type)),
        Type::Map { key_type, value_type } => {
            format!("writeMap({value}, {{ {} }}, {{ {} }})", item(key_type), item(value_type))
        }
        _ => format!("write{}({value})", spell(interface, ty)),
    }
}

/// An expression, within a `Reader`, that reads a value.
pub fn read(interface: &Interface, ty: &Type) -> String {
    let item = |ty| read(interface, ty);
    match ty {
        Type::Object { .. } => lift(interface, ty, "readLong()"),
        Type::Optional { inner_type } => format!("readOptional {{ {} }}", item(inner_type)),
        Type::Sequence { inner_type } => format!("readList {{ {} }}", item(inner_type)),
        Type::Map { key_type, value_type } => {
            format!("readList {{ {} to {} }}.toMap()", item(key_type), item(value_type))
        }
        _ => format!("read{}()", spell(interface, ty)),
    }
}
