//! What to generate: UniFFI's metadata with the rules applied, grouped as Python sees it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use uniffi_meta::{
    EnumMetadata, EnumShape, FnParamMetadata, Metadata, PassBy, RecordMetadata, Type, UniffiTraitMetadata,
};

use super::types;
use crate::rules::{self, Rules};

#[derive(Default)]
pub struct Model {
    /// The name of both the Rust crate and the Python package.
    pub namespace: String,
    pub functions: Vec<Call>,
    pub classes: BTreeMap<String, Class>,
    pub callbacks: Vec<Call>,
    pub records: Vec<RecordMetadata>,
    pub enums: Vec<EnumMetadata>,
    pub errors: Vec<Error>,
}

#[derive(Default)]
pub struct Class {
    pub doc: String,
    pub calls: Vec<Call>,
    pub debug: bool,
    pub eq: bool,
    pub hash: bool,
    /// Whether leaving a `with` block closes it.
    pub closes_on_exit: bool,
    pub state: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Function,
    New,
    Static,
    Method,
    Property,
}

pub struct Call {
    pub kind: Kind,
    /// The Rust type or trait that it belongs to.
    pub owner: Option<String>,
    pub rust_name: String,
    pub name: String,
    pub doc: String,
    pub inputs: Vec<FnParamMetadata>,
    pub output: Option<Type>,
    pub throws: Option<Type>,
    pub is_async: bool,
    pub releases_gil: bool,
}

/// An exception class: an error enum, or one of its variants.
pub struct Error {
    pub name: String,
    pub variant: Option<String>,
    pub bases: Vec<String>,
    pub members: String,
    pub doc: String,
}

const KEYWORDS: &str = "and as assert async await break class continue def del elif else except finally for from \
                        global if import in is lambda nonlocal not or pass raise return try while with yield";

/// UniFFI has one struct for each sort of callable, all with these fields.
macro_rules! call {
    ($item:ident, $kind:expr, $owner:expr, $output:expr) => {
        Call {
            kind: $kind,
            owner: $owner,
            rust_name: $item.name.clone(),
            name: $item.name,
            doc: $item.docstring.unwrap_or_default(),
            inputs: $item.inputs,
            output: $output,
            throws: $item.throws,
            is_async: $item.is_async,
            releases_gil: false,
        }
    };
}

impl Model {
    pub fn read(udl: &str, rules: &str) -> Result<Self> {
        let group = uniffi_udl::parse_udl(udl, "crate")?;
        let rules = Rules::read(rules, &group.items)?;
        let mut model = Self { namespace: group.namespace.name, ..Self::default() };
        for item in group.items {
            if let Some(name) = rules::name_of(&item).filter(|name| !is_left_out(name, &rules)) {
                model.add(item, &name, &rules).with_context(|| format!("cannot generate `{name}`"))?;
            }
        }
        Ok(model)
    }

    fn add(&mut self, item: Metadata, name: &str, rules: &Rules) -> Result<()> {
        match item {
            Metadata::Func(item) => self.add_call(call!(item, Kind::Function, None, item.return_type), name, rules)?,
            Metadata::Constructor(item) => {
                let kind = if item.is_primary() { Kind::New } else { Kind::Static };
                let imp = uniffi_meta::ObjectImpl::Struct;
                let made = Type::Object { module_path: item.module_path, name: item.self_name.clone(), imp };
                self.add_call(call!(item, kind, Some(item.self_name), Some(made)), name, rules)?;
            }
            Metadata::Method(item) => {
                let call = call!(item, Kind::Method, Some(item.self_name), item.return_type);
                match self.classes.contains_key(call.owner.as_deref().unwrap_or_default()) {
                    true => self.add_call(call, name, rules)?,
                    false => self.add_callback(call)?,
                }
            }
            Metadata::TraitMethod(item) => {
                self.add_callback(call!(item, Kind::Method, Some(item.trait_name), item.return_type))?;
            }
            Metadata::Object(item) if item.imp.has_callback_interface() => {}
            Metadata::Object(item) => {
                ensure!(item.imp.has_struct(), "a [Trait] without [WithForeign] is not supported");
                let class = self.classes.entry(item.name).or_default();
                class.doc = item.docstring.unwrap_or_default();
                class.state = rules.of(name).python_state;
            }
            Metadata::UniffiTrait(item) => {
                let class = self.classes.entry(name.to_owned()).or_default();
                match item {
                    UniffiTraitMetadata::Debug { .. } => class.debug = true,
                    UniffiTraitMetadata::Eq { .. } => class.eq = true,
                    UniffiTraitMetadata::Hash { .. } => class.hash = true,
                    _ => bail!("of the [Traits], only Debug, Eq and Hash are supported"),
                }
            }
            Metadata::Record(item) => {
                item.fields.iter().try_for_each(|field| check(&field.name, Some(&field.ty), rules))?;
                self.records.push(item);
            }
            Metadata::Enum(item) => self.add_enum(item, rules)?,
            Metadata::CustomType(item) => ensure!(item.builtin == Type::Int64, "a [Custom] type must be an i64"),
            _ => bail!("a callback interface is not supported: use [Trait, WithForeign]"),
        }
        Ok(())
    }

    fn add_call(&mut self, mut call: Call, name: &str, rules: &Rules) -> Result<()> {
        let rule = rules.of(name);
        let mut class = call.owner.clone();
        if let Some((owner, new_name)) = rule.python.as_ref().and_then(|new| new.split_once('.')) {
            class = Some(owner.to_owned());
            call.name = new_name.to_owned();
            call.kind = Kind::Static;
        } else if let Some(new_name) = rule.python {
            call.name = new_name;
        } else if call.name == "release" {
            call.name = "close".to_owned();
        }
        if rule.property && !rule.python_method {
            ensure!(call.kind == Kind::Method && call.inputs.is_empty(), "a property is a method with no arguments");
            call.kind = Kind::Property;
        }
        call.releases_gil = rule.waits.is_some() || rule.async_form.is_some();
        call.check(rules)?;
        match class {
            None => self.functions.push(call),
            Some(owner) => {
                let has_own_with = rules.all().any(|rule| rule.python_by_hand == Some(format!("{owner}.__enter__")));
                let class = self.classes.entry(owner).or_default();
                class.closes_on_exit |= call.name == "close" && !has_own_with;
                class.calls.push(call);
            }
        }
        Ok(())
    }

    fn add_callback(&mut self, call: Call) -> Result<()> {
        let only = self.callbacks.iter().all(|other| other.owner != call.owner);
        let plain = call.output.is_none() && call.throws.is_some() && !call.is_async;
        ensure!(only && plain, "a foreign trait must have one method, which can throw and returns nothing");
        self.callbacks.push(call);
        Ok(())
    }

    fn add_enum(&mut self, item: EnumMetadata, rules: &Rules) -> Result<()> {
        let plain = item.variants.iter().all(|variant| variant.fields.is_empty());
        ensure!(plain, "an enum whose variants have fields is not supported");
        if item.shape == EnumShape::Enum {
            self.enums.push(item);
            return Ok(());
        }
        ensure!(self.errors.is_empty(), "a second [Error] is not supported");
        let base = rules.of(&item.name).python.unwrap_or(item.name.clone());
        self.errors.push(Error {
            name: base.clone(),
            variant: None,
            bases: vec!["Exception".to_owned()],
            doc: item.docstring.unwrap_or_default(),
            members: String::new(),
        });
        for variant in item.variants {
            let rule = rules.of(&format!("{}.{}", item.name, variant.name));
            self.errors.push(Error {
                name: rule.python.unwrap_or_else(|| format!("{}Error", variant.name)),
                variant: Some(variant.name),
                bases: [base.clone()].into_iter().chain(rule.python_bases).collect(),
                doc: variant.docstring.unwrap_or_default(),
                members: rule.python_members,
            });
        }
        Ok(())
    }

    /// Whether a call takes this record as an argument, or as part of one.
    pub fn is_passed_in(&self, record: &str) -> bool {
        let holds = |ty: &Type| ty.iter_types().any(|ty| ty.name() == Some(record));
        let mut calls = self.functions.iter().chain(self.classes.values().flat_map(|class| &class.calls));
        let mut others = self.records.iter().filter(|other| other.name != record);
        calls.any(|call| call.inputs.iter().any(|input| holds(&input.ty)))
            || others.any(|other| other.fields.iter().any(|field| holds(&field.ty)) && self.is_passed_in(&other.name))
    }

    /// The names of the generated classes that are plain Python.
    pub fn value_names(&self) -> impl Iterator<Item = &String> {
        let errors = self.errors.iter().map(|error| &error.name);
        errors.chain(self.enums.iter().map(|item| &item.name)).chain(self.records.iter().map(|item| &item.name))
    }
}

impl Call {
    fn check(&self, rules: &Rules) -> Result<()> {
        check(&self.name, self.output.as_ref(), rules)?;
        ensure!(!self.output.iter().any(types::holds_callback), "returning a foreign trait is not supported");
        ensure!(!(self.is_async && self.kind == Kind::New), "an [Async] constructor needs a [Name]");
        for input in &self.inputs {
            check(&input.name, Some(&input.ty), rules)?;
            let nested = input.ty.iter_nested_types().any(types::holds_callback);
            ensure!(!nested, "a foreign trait inside another type is not supported");
            // The object would have to report it to Python's collector.
            let is_kept = self.kind == Kind::New && types::holds_callback(&input.ty);
            ensure!(!is_kept, "a constructor that takes a foreign trait must be written by hand");
            let by_mut = input.pass_by == PassBy::MutRef;
            ensure!(!by_mut || input.ty == Type::Bytes, "[ByMutRef] is supported for bytes only");
        }
        let borrowed = self.inputs.iter().filter(|input| input.ty == Type::Bytes && input.pass_by != PassBy::Value);
        let aliased = borrowed.count() > 1 && self.inputs.iter().any(|input| input.pass_by == PassBy::MutRef);
        ensure!(!aliased, "[ByMutRef] beside other borrowed bytes is not supported, since they could overlap");
        Ok(())
    }
}

fn check(name: &str, ty: Option<&Type>, rules: &Rules) -> Result<()> {
    ensure!(!KEYWORDS.split(' ').any(|keyword| keyword == name), "`{name}` is a keyword in Python");
    for used in ty.iter().flat_map(|ty| ty.iter_types()).filter_map(Type::name) {
        ensure!(!is_left_out(used, rules), "it uses `{used}`, which rules.toml leaves out of Python");
    }
    Ok(())
}

/// Whether nothing is generated for this item, or for the interface that it belongs to.
fn is_left_out(name: &str, rules: &Rules) -> bool {
    let owner = name.split('.').next().unwrap_or(name);
    [rules.of(name), rules.of(owner)].iter().any(|rule| rule.plumbing || rule.python_by_hand.is_some())
}
