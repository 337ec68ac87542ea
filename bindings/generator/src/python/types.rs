//! How each UDL type and default value is spelt in Rust and in Python.

use anyhow::{Result, bail};
use heck::ToShoutySnakeCase;
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};
use uniffi_meta::{DefaultValueMetadata, LiteralMetadata, Type};

/// Where a value appears, which decides the Python type of a sequence or of bytes.
#[derive(Clone, Copy)]
pub enum Place {
    Argument,
    Result,
    /// A property or a record's field. It cannot be changed, so a sequence is a tuple.
    Field,
}

pub fn ident(name: &str) -> Ident {
    syn::parse_str(name).unwrap_or_else(|_| format_ident!("r#{name}"))
}

pub fn holds_callback(ty: &Type) -> bool {
    ty.iter_types().any(|ty| matches!(ty, Type::Object { imp, .. } if imp.has_callback_interface()))
}

/// The Rust and Python names of a type that has no parts.
fn simple(ty: &Type) -> Result<(&'static str, &'static str)> {
    Ok(match ty {
        Type::UInt8 => ("u8", "int"),
        Type::Int8 => ("i8", "int"),
        Type::UInt16 => ("u16", "int"),
        Type::Int16 => ("i16", "int"),
        Type::UInt32 => ("u32", "int"),
        Type::Int32 => ("i32", "int"),
        Type::UInt64 => ("u64", "int"),
        Type::Int64 => ("i64", "int"),
        Type::Custom { .. } => ("usize", "int"),
        Type::Float32 => ("f32", "float"),
        Type::Float64 => ("f64", "float"),
        Type::Boolean => ("bool", "bool"),
        Type::String => ("String", "str"),
        other => bail!("the type {other:?} is not supported"),
    })
}

pub fn rust(ty: &Type) -> Result<TokenStream> {
    let name = ty.name().map(ident);
    Ok(match ty {
        Type::Object { .. } => quote!(Arc<sdk::#name>),
        Type::Record { .. } | Type::Enum { .. } => quote!(sdk::#name),
        Type::Optional { inner_type } => rust(inner_type).map(|inner| quote!(Option<#inner>))?,
        Type::Sequence { inner_type } => rust(inner_type).map(|inner| quote!(Vec<#inner>))?,
        Type::Map { key_type, value_type } if **key_type == Type::String => {
            rust(value_type).map(|inner| quote!(std::collections::HashMap<String, #inner>))?
        }
        _ => simple(ty).map(|(name, _)| ident(name)).map(|name| quote!(#name))?,
    })
}

pub fn python(ty: &Type, place: Place) -> Result<String> {
    Ok(match (ty, place) {
        (Type::Object { name, .. }, _) if holds_callback(ty) => format!("_{name}"),
        (Type::Object { name, .. } | Type::Record { name, .. } | Type::Enum { name, .. }, _) => name.clone(),
        (Type::Bytes, Place::Argument) => "_HostArray".to_owned(),
        (Type::Bytes, Place::Result) => "bytes".to_owned(),
        (Type::Optional { inner_type }, _) => format!("{} | None", python(inner_type, place)?),
        (Type::Sequence { inner_type }, Place::Argument) => format!("Sequence[{}]", python(inner_type, place)?),
        (Type::Sequence { inner_type }, Place::Result) => format!("list[{}]", python(inner_type, Place::Field)?),
        (Type::Sequence { inner_type }, Place::Field) => format!("tuple[{}, ...]", python(inner_type, place)?),
        (Type::Map { key_type, value_type }, _) if **key_type == Type::String => {
            format!("dict[str, {}]", python(value_type, place)?)
        }
        _ => simple(ty)?.1.to_owned(),
    })
}

/// A default value in Rust and in Python.
pub fn default(value: &DefaultValueMetadata) -> Result<(TokenStream, String)> {
    let DefaultValueMetadata::Literal(literal) = value else { bail!("a default must be a literal") };
    let number = |literal: Literal| (quote!(#literal), literal.to_string());
    Ok(match literal {
        LiteralMetadata::Boolean(flag) => (quote!(#flag), if *flag { "True" } else { "False" }.to_owned()),
        LiteralMetadata::String(text) => (quote!(#text.to_owned()), format!("{text:?}")),
        LiteralMetadata::UInt(value, ..) => number(Literal::u64_unsuffixed(*value)),
        LiteralMetadata::Int(value, ..) => number(Literal::i64_unsuffixed(*value)),
        LiteralMetadata::Float(text, _) => number(Literal::f64_unsuffixed(text.parse()?)),
        LiteralMetadata::Enum(variant, ty) => {
            let path = rust(ty)?;
            let name = ident(variant);
            (quote!(#path::#name), format!("{}.{}", python(ty, Place::Field)?, variant.to_shouty_snake_case()))
        }
        LiteralMetadata::EmptySequence => (quote!(Vec::new()), "()".to_owned()),
        LiteralMetadata::None => (quote!(None), "None".to_owned()),
        LiteralMetadata::Some { inner } => default(inner).map(|(rust, python)| (quote!(Some(#rust)), python))?,
        other => bail!("the default {other:?} is not supported"),
    })
}
