//! The UDL with its rules, as Kotlin and Swift see it: through the C functions that UniFFI makes of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use uniffi_meta::{
    DefaultValueMetadata, EnumMetadata, EnumShape, FieldMetadata, FnParamMetadata, LiteralMetadata, Metadata,
    MethodMetadata, ObjectImpl, PassBy, RecordMetadata, Type, UniffiTraitMetadata,
};

use crate::rules::{self, Rule, Rules};

pub const CRATE: &str = "cushare";
/// The one trait that users implement. It goes last among a call's parameters, to be a trailing closure.
pub const BODY: &str = "Body";
/// What every call that can fail throws.
const ERROR: &str = "CudaError";

/// The version of UniFFI's C interface that `Wire.kt`, `Wire.swift` and their neighbours are written for.
const CONTRACT_VERSION: u32 = 33;
const _: () = assert!(
    uniffi_meta::UNIFFI_CONTRACT_VERSION == CONTRACT_VERSION,
    "UniFFI's C interface has changed: read its changelog, and update Wire.kt, Wire.swift and this number"
);

pub struct Interface {
    pub functions: Vec<Call>,
    pub objects: BTreeMap<String, Object>,
    /// The traits that the other language implements.
    pub callbacks: BTreeMap<String, Object>,
    pub records: Vec<RecordMetadata>,
    pub enums: Vec<EnumMetadata>,
    pub rules: Rules,
    /// What `interface_digest` gives in a library that was built from this UDL.
    pub digest: i64,
}

#[derive(Default)]
pub struct Object {
    pub doc: String,
    /// Methods are in the order of their names, which is also that of a trait's table of functions.
    pub calls: Vec<Call>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Function,
    Constructor,
    Method,
    Close,
    Describe,
    Equals,
    Hash,
}

pub struct Call {
    pub role: Role,
    pub name: String,
    pub symbol: String,
    pub doc: String,
    pub inputs: Vec<FnParamMetadata>,
    pub output: Option<Type>,
    pub throws: bool,
    pub is_async: bool,
    pub rule: Rule,
}

/// How a value crosses the C interface.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Abi {
    Void,
    Byte,
    Int32,
    Int64,
    Float32,
    Float64,
    Handle,
    /// Serialised, in memory that Rust allocates.
    Buffer,
    BorrowedBytes,
}

impl Abi {
    pub fn of(ty: Option<&Type>) -> Self {
        match ty {
            None => Self::Void,
            Some(Type::Boolean) => Self::Byte,
            Some(Type::Int32) => Self::Int32,
            Some(Type::Int64 | Type::Custom { .. }) => Self::Int64,
            Some(Type::Float32) => Self::Float32,
            Some(Type::Float64) => Self::Float64,
            Some(Type::Object { .. }) => Self::Handle,
            Some(_) => Self::Buffer,
        }
    }

    pub fn of_input(input: &FnParamMetadata) -> Self {
        if input.ty == Type::Bytes && input.pass_by != PassBy::Value {
            return Self::BorrowedBytes;
        }
        Self::of(Some(&input.ty))
    }

    /// The C function that polls, completes, cancels or frees a future with such a result.
    pub fn future_function(self, verb: &str) -> String {
        let result = match self {
            Self::Void => "void",
            Self::Byte => "i8",
            Self::Int32 => "i32",
            Self::Int64 => "i64",
            Self::Float32 => "f32",
            Self::Float64 => "f64",
            Self::Handle => "u64",
            Self::Buffer | Self::BorrowedBytes => "rust_buffer",
        };
        format!("ffi_{CRATE}_rust_future_{verb}_{result}")
    }
}

pub fn is_callback(ty: &Type) -> bool {
    matches!(ty, Type::Object { imp, .. } if imp.has_callback_interface())
}

pub fn is_body(ty: &Type) -> bool {
    ty.name() == Some(BODY)
}

fn check_type(ty: &Type) -> Result<()> {
    for part in ty.iter_types() {
        match part {
            Type::Boolean | Type::Int32 | Type::Int64 | Type::Float32 | Type::Float64 | Type::String | Type::Bytes => {}
            Type::Object { .. } | Type::Record { .. } | Type::Enum { .. } | Type::Custom { .. } => {}
            Type::Optional { .. } | Type::Sequence { .. } | Type::Map { .. } => {}
            other => bail!("the type {other:?} is not supported: a number is a Size, an i32, an i64, an f32 or an f64"),
        }
    }
    Ok(())
}

fn check_fields<'a>(fields: impl IntoIterator<Item = &'a FieldMetadata>) -> Result<()> {
    fields.into_iter().try_for_each(|field| check_type(&field.ty))
}

/// An `optional` parameter that can be null is null unless it is given. The UDL cannot say so before a record, since
/// UniFFI's own Python would then have a parameter with a default before one without.
fn with_implied_default(mut input: FnParamMetadata) -> FnParamMetadata {
    if input.optional && matches!(input.ty, Type::Optional { .. }) {
        input.default.get_or_insert(DefaultValueMetadata::Literal(LiteralMetadata::None));
    }
    input
}

/// UniFFI has one struct for each sort of callable, all with these fields.
macro_rules! call {
    ($item:ident, $role:expr, $output:expr, $rule:expr) => {
        Call {
            role: $role,
            symbol: $item.ffi_symbol_name(),
            output: $output,
            name: $item.name,
            doc: $item.docstring.unwrap_or_default(),
            inputs: $item.inputs.into_iter().map(with_implied_default).collect(),
            throws: $item.throws.is_some(),
            is_async: $item.is_async,
            rule: $rule,
        }
    };
}

impl Call {
    pub fn has_receiver(&self) -> bool {
        !matches!(self.role, Role::Function | Role::Constructor)
    }

    pub fn result(&self) -> Abi {
        Abi::of(self.output.as_ref())
    }

    /// Its inputs, in the order in which a caller gives them.
    pub fn parameters(&self) -> Vec<&FnParamMetadata> {
        let mut parameters: Vec<_> = self.inputs.iter().collect();
        parameters.sort_by_key(|input| is_body(&input.ty));
        parameters
    }

    fn checked(self, throws: Option<&Type>) -> Result<Self> {
        self.inputs.iter().map(|input| &input.ty).chain(&self.output).try_for_each(check_type)?;
        ensure!(throws.is_none_or(|error| error.name() == Some(ERROR)), "a call can throw only {ERROR}");
        let is_plain_getter = self.role == Role::Method && self.inputs.is_empty() && !self.is_async;
        ensure!(!self.rule.property || is_plain_getter, "a property is a method with no arguments");
        ensure!(self.throws || !self.is_async, "an [Async] call can be cancelled, so it needs [Throws={ERROR}]");
        Ok(self)
    }
}

impl Interface {
    pub fn read(udl: &str, rules: &str) -> Result<Self> {
        let items = uniffi_udl::parse_udl(udl, CRATE)?.items;
        let mut interface = Self {
            functions: Vec::new(),
            objects: BTreeMap::new(),
            callbacks: BTreeMap::new(),
            records: Vec::new(),
            enums: Vec::new(),
            rules: Rules::read(rules, &items)?,
            digest: i64::from_be_bytes(Sha256::digest(udl)[..8].try_into()?),
        };
        for item in items {
            if let Some(name) = rules::name_of(&item) {
                interface.add(item, &name).with_context(|| format!("cannot generate `{name}`"))?;
            }
        }
        Ok(interface)
    }

    /// The items come sorted, so an object comes before its calls.
    fn add(&mut self, item: Metadata, name: &str) -> Result<()> {
        let rule = self.rules.of(name);
        match item {
            Metadata::Func(item) => {
                let call = call!(item, Role::Function, item.return_type, rule);
                self.functions.push(call.checked(item.throws.as_ref())?);
            }
            Metadata::Object(item) => {
                let group = if item.imp.has_callback_interface() { &mut self.callbacks } else { &mut self.objects };
                group.entry(item.name).or_default().doc = item.docstring.unwrap_or_default();
            }
            Metadata::Constructor(item) => {
                let made =
                    Type::Object { module_path: CRATE.into(), name: item.self_name.clone(), imp: ObjectImpl::Struct };
                let call = call!(item, Role::Constructor, Some(made), rule).checked(item.throws.as_ref())?;
                self.objects.entry(item.self_name).or_default().calls.push(call);
            }
            Metadata::Method(item) => {
                let role = if item.name == "release" { Role::Close } else { Role::Method };
                let call = call!(item, role, item.return_type, rule);
                match self.callbacks.get_mut(&item.self_name) {
                    Some(callback) => callback.calls.push(call),
                    None => {
                        let call = call.checked(item.throws.as_ref())?;
                        self.objects.entry(item.self_name).or_default().calls.push(call);
                    }
                }
            }
            Metadata::UniffiTrait(item) => self.objects.entry(name.into()).or_default().calls.push(trait_call(item)?),
            Metadata::Record(item) => {
                check_fields(&item.fields)?;
                self.records.push(item);
            }
            Metadata::Enum(item) => {
                check_fields(item.variants.iter().flat_map(|variant| &variant.fields))?;
                self.enums.push(item);
            }
            Metadata::CustomType(item) => ensure!(item.builtin == Type::Int64, "a [Custom] type must be an i64"),
            _ => bail!("a callback interface is not supported: use [Trait, WithForeign]"),
        }
        Ok(())
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.functions.iter().chain(self.objects.values().flat_map(|object| &object.calls))
    }

    fn enum_named(&self, name: &str) -> Option<&EnumMetadata> {
        self.enums.iter().find(|item| item.name == name)
    }

    /// Whether this is the list of the kinds of error, each of which crosses with a message.
    pub fn is_error_kinds(&self, name: &str) -> bool {
        self.enum_named(name).is_some_and(|item| item.shape == EnumShape::Error { flat: true })
    }

    /// An error with fields crosses as plain data, under a name that leaves its own for the language's error type.
    pub fn type_name(&self, name: &str) -> String {
        let has_fields = self.enum_named(name).is_some_and(|item| item.shape == EnumShape::Error { flat: false });
        if has_fields { format!("{name}Report") } else { name.to_owned() }
    }

    /// Whether an object lies anywhere within a value of this type.
    pub fn holds_object(&self, ty: &Type) -> bool {
        ty.iter_types().any(|part| match part {
            Type::Object { .. } => true,
            Type::Record { name, .. } | Type::Enum { name, .. } => self.any_field_holds_object(name),
            _ => false,
        })
    }

    pub fn any_field_holds_object(&self, name: &str) -> bool {
        let of_records = self.records.iter().filter(|item| item.name == name).flat_map(|item| &item.fields);
        let of_variants = self.enum_named(name).into_iter().flat_map(|item| &item.variants).flat_map(|one| &one.fields);
        of_records.chain(of_variants).any(|field| self.holds_object(&field.ty))
    }

    /// UDL has no default for a record. So a last parameter gets one if all its record's fields have theirs.
    pub fn defaults_to_new_record(&self, call: &Call, input: &FnParamMetadata) -> bool {
        let Type::Record { name, .. } = &input.ty else { return false };
        let mut fields = self.records.iter().filter(|item| item.name == *name).flat_map(|item| &item.fields);
        call.parameters().last() == Some(&input) && fields.all(|field| field.default.is_some())
    }
}

fn trait_call(item: UniffiTraitMetadata) -> Result<Call> {
    let call = |role, method: MethodMetadata, output| call!(method, role, Some(output), Rule::default());
    Ok(match item {
        UniffiTraitMetadata::Debug { fmt } => call(Role::Describe, fmt, Type::String),
        UniffiTraitMetadata::Eq { eq, .. } => call(Role::Equals, eq, Type::Boolean),
        UniffiTraitMetadata::Hash { hash } => call(Role::Hash, hash, Type::Int64),
        _ => bail!("of the [Traits], only Debug, Eq and Hash are supported"),
    })
}

/// Spells the `snake_case` names in a comment as `camelCase`.
pub fn with_camel_case_names(doc: &str) -> String {
    let respell = |(index, part): (usize, &str)| {
        let is_name = index % 2 == 1 && part.chars().all(|letter| letter.is_ascii_lowercase() || letter == '_');
        if is_name { heck::ToLowerCamelCase::to_lower_camel_case(part) } else { part.to_owned() }
    };
    doc.split('`').enumerate().map(respell).collect::<Vec<_>>().join("`")
}

pub fn indent(text: &str, spaces: usize) -> String {
    let margin = " ".repeat(spaces);
    text.lines().map(|line| if line.is_empty() { "\n".to_owned() } else { format!("{margin}{line}\n") }).collect()
}

pub fn comma_separated(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
