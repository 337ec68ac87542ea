//! bindings/rules.toml, which says what UDL has no attribute for. That file explains each key.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use uniffi_meta::Metadata;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Briefly,
    ForDevice,
    ForLane,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub property: bool,
    pub waits: Option<Wait>,
    pub async_form: Option<String>,
    pub plumbing: bool,

    pub python: Option<String>,
    pub python_by_hand: Option<String>,
    pub python_method: bool,
    pub python_bases: Vec<String>,
    pub python_members: String,
    pub python_state: Option<String>,

    pub kotlin_wrapped: bool,
    pub kotlin_constructor: bool,
    pub kotlin_path: bool,
    pub kotlin_bytes_only: bool,
    pub kotlin_int: bool,
    pub kotlin_before: Option<String>,
    pub kotlin_after: Option<String>,
    pub kotlin_idioms: bool,
    pub kotlin_report: bool,
    pub kotlin_builder: bool,
    pub kotlin_members: String,

    pub swift: Option<String>,
    pub swift_members: String,
}

pub struct Rules(BTreeMap<String, Rule>);

impl Rules {
    /// A misspelt name would otherwise do nothing, and leave a waiting call holding the GIL.
    pub fn read<'a>(table: &str, items: impl IntoIterator<Item = &'a Metadata>) -> Result<Self> {
        let rules: BTreeMap<String, Rule> = toml::from_str(table).context("rules.toml cannot be read")?;
        let mut known = BTreeSet::new();
        for item in items {
            known.extend(name_of(item));
            if let Metadata::Enum(item) = item {
                known.extend(item.variants.iter().map(|variant| format!("{}.{}", item.name, variant.name)));
            }
        }
        for name in rules.keys() {
            ensure!(known.contains(name), "rules.toml has a rule for `{name}`, which is not in the UDL");
        }
        Ok(Self(rules))
    }

    pub fn of(&self, name: &str) -> Rule {
        self.0.get(name).cloned().unwrap_or_default()
    }

    pub fn all(&self) -> impl Iterator<Item = &Rule> {
        self.0.values()
    }
}

/// The name by which rules refer to an item.
pub fn name_of(item: &Metadata) -> Option<String> {
    Some(match item {
        Metadata::Func(item) => item.name.clone(),
        Metadata::Object(item) => item.name.clone(),
        Metadata::CallbackInterface(item) => item.name.clone(),
        Metadata::Record(item) => item.name.clone(),
        Metadata::Enum(item) => item.name.clone(),
        Metadata::CustomType(item) => item.name.clone(),
        Metadata::UniffiTrait(item) => item.self_name().to_owned(),
        Metadata::Constructor(item) => format!("{}.{}", item.self_name, item.name),
        Metadata::Method(item) => format!("{}.{}", item.self_name, item.name),
        Metadata::TraitMethod(item) => format!("{}.{}", item.trait_name, item.name),
        _ => return None,
    })
}
