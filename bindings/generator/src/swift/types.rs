//! How each UDL type is spelt in Swift, and how its values cross to and from Rust. Every integer is an `Int`.

use anyhow::{Result, bail};
use heck::ToLowerCamelCase;
use uniffi_meta::{DefaultValueMetadata, LiteralMetadata, Type};

use crate::interface::{Interface, is_callback};

pub const ERROR: &str = "CudaError";

const KEYWORDS: &str = "as break case catch class continue default defer deinit do else enum extension false for func \
                        guard if import in init internal is let nil operator private protocol public repeat return \
                        self static struct subscript super switch throw true try var where while";

pub fn ident(name: &str) -> String {
    let name = name.to_lower_camel_case();
    if KEYWORDS.split(' ').any(|keyword| keyword == name) { format!("`{name}`") } else { name }
}

pub fn named(interface: &Interface, name: &str) -> String {
    if interface.is_error_kinds(name) {
        return ERROR.to_owned();
    }
    interface.rules.of(name).swift.unwrap_or_else(|| interface.type_name(name))
}

/// A string literal.
pub fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' | '\0'..' ' => letter.escape_unicode().to_string(),
        _ => letter.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn is_address(ty: &Type) -> bool {
    ty.name() == Some("Address")
}

pub fn spell(interface: &Interface, ty: &Type) -> String {
    let inner = |ty| spell(interface, ty);
    match ty {
        _ if is_address(ty) => "Address".into(),
        Type::Boolean => "Bool".into(),
        Type::Int32 | Type::Int64 | Type::Custom { .. } => "Int".into(),
        Type::Float32 => "Float".into(),
        Type::Float64 => "Double".into(),
        Type::String => "String".into(),
        Type::Bytes => "Data".into(),
        Type::Object { name, .. } if is_callback(ty) => format!("(any {name})"),
        Type::Optional { inner_type } => format!("{}?", inner(inner_type)),
        Type::Sequence { inner_type } => format!("[{}]", inner(inner_type)),
        Type::Map { key_type, value_type } => format!("[{}: {}]", inner(key_type), inner(value_type)),
        other => named(interface, other.name().expect("`Interface` refuses every other type")),
    }
}

pub fn default(value: &DefaultValueMetadata) -> Result<String> {
    let DefaultValueMetadata::Literal(literal) = value else { bail!("a default must be a literal") };
    Ok(match literal {
        LiteralMetadata::Boolean(flag) => flag.to_string(),
        LiteralMetadata::String(text) => quoted(text),
        LiteralMetadata::Int(number, ..) => number.to_string(),
        LiteralMetadata::Float(text, _) => text.clone(),
        LiteralMetadata::Enum(variant, _) => format!(".{}", ident(variant)),
        LiteralMetadata::EmptySequence => "[]".into(),
        LiteralMetadata::None => "nil".into(),
        LiteralMetadata::Some { inner } => default(inner)?,
        other => bail!("the default {other:?} is not supported"),
    })
}

/// An expression that gives `value` as the C function takes it.
pub fn lower(interface: &Interface, ty: &Type, value: &str) -> String {
    match ty {
        _ if is_address(ty) => format!("Int64(truncatingIfNeeded: {value})"),
        Type::Boolean => format!("Int8({value} ? 1 : 0)"),
        // One that is too wide becomes the limit, which Rust refuses or clamps like any other value out of range.
        Type::Int32 => format!("Int32(clamping: {value})"),
        Type::Int64 | Type::Custom { .. } => format!("Int64({value})"),
        Type::Float32 | Type::Float64 => value.into(),
        Type::String => format!("lowerString({value})"),
        Type::Object { name, .. } if is_callback(ty) => format!("CallbackHandle<any {name}>.make({value})"),
        Type::Object { .. } => format!("{value}.cloneHandle()"),
        _ => format!("lowerValue({value}) {{ $0.{} }}", write(interface, ty, "$1")),
    }
}

/// An expression that gives the value of what a C function returned.
pub fn lift(interface: &Interface, ty: &Type, raw: &str) -> String {
    match ty {
        _ if is_address(ty) => format!("Address(truncatingIfNeeded: {raw})"),
        Type::Boolean => format!("({raw} != 0)"),
        Type::Int32 | Type::Int64 | Type::Custom { .. } => format!("Int({raw})"),
        Type::Float32 | Type::Float64 => raw.into(),
        Type::String => format!("liftString({raw})"),
        Type::Object { name, .. } if is_callback(ty) => format!("CallbackHandle<any {name}>.take({raw})"),
        Type::Object { name, .. } => format!("{}(rustHandle: {raw})", named(interface, name)),
        _ => format!("liftValue({raw}) {{ {} }}", read(interface, ty, "$0")),
    }
}

/// The type of the integer that stands for such a value inside a buffer.
fn integer(ty: &Type) -> Option<&'static str> {
    match ty {
        Type::Boolean => Some("Int8"),
        Type::Int32 => Some("Int32"),
        Type::Int64 | Type::Custom { .. } => Some("Int64"),
        Type::Object { .. } => Some("UInt64"),
        _ => None,
    }
}

/// A call of a `Writer`'s method that writes `value`.
pub fn write(interface: &Interface, ty: &Type, value: &str) -> String {
    let item = |ty| format!("{{ $0.{} }}", write(interface, ty, "$1"));
    match ty {
        _ if integer(ty).is_some() => format!("writeInteger({})", lower(interface, ty, value)),
        Type::Optional { inner_type } => format!("writeOptional({value}) {}", item(inner_type)),
        Type::Sequence { inner_type } => format!("writeArray({value}) {}", item(inner_type)),
        Type::Map { key_type, value_type } => format!("writeMap({value}, {}, {})", item(key_type), item(value_type)),
        _ => format!("write{}({value})", spell(interface, ty)),
    }
}

/// An expression that reads a value from `reader`.
pub fn read(interface: &Interface, ty: &Type, reader: &str) -> String {
    if let Some(integer) = integer(ty) {
        return lift(interface, ty, &format!("{reader}.readInteger({integer}.self)"));
    }
    let item = |ty| format!("{{ {} }}", read(interface, ty, "$0"));
    match ty {
        Type::Optional { inner_type } => format!("{reader}.readOptional {}", item(inner_type)),
        Type::Sequence { inner_type } => format!("{reader}.readArray {}", item(inner_type)),
        Type::Map { key_type, value_type } => format!("{reader}.readMap({}, {})", item(key_type), item(value_type)),
        _ => format!("{reader}.read{}()", spell(interface, ty)),
    }
}
