//! The Python text: the classes for records, enums and errors, and the type stubs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use heck::{ToShoutySnakeCase, ToSnakeCase};
use uniffi_meta::{DefaultValueMetadata, EnumMetadata, RecordMetadata};

use super::model::{Call, Class, Kind, Model};
use super::types::{self, Place};

const CLOSING: &str = "def __enter__(self) -> Self: ...\ndef __exit__(self, *exception: object) -> None: ...\n";

/// The source of the exceptions, enums and dataclasses.
pub fn values(model: &Model) -> Result<String> {
    let mut text = "import dataclasses\nimport enum\nimport typing\n".to_owned();
    for error in &model.errors {
        text += &block(&format!("\nclass {}({})", error.name, error.bases.join(", ")), &error.doc, &error.members);
    }
    text.extend(model.enums.iter().map(enumeration));
    for item in &model.records {
        text += &record(item).with_context(|| format!("cannot generate `{}`", item.name))?;
    }
    Ok(text)
}

fn enumeration(item: &EnumMetadata) -> String {
    let mut body = String::new();
    for variant in &item.variants {
        body += &format!("{} = {:?}\n", variant.name.to_shouty_snake_case(), variant.name.to_snake_case());
        body += &docstring(variant.docstring.as_deref().unwrap_or_default());
    }
    // A type checker would otherwise take the constructor to be that of `str`.
    body += "if typing.TYPE_CHECKING:\n    def __new__(cls, value: str) -> Self: ...\n";
    block(&format!("\nclass {}(str, enum.Enum)", item.name), item.docstring.as_deref().unwrap_or_default(), &body)
}

fn record(item: &RecordMetadata) -> Result<String> {
    let mut body = String::new();
    for field in &item.fields {
        let ty = types::python(&field.ty, Place::Field)?;
        let default = assigned(&field.default)?;
        body += &format!("{}: {ty}{default}\n", field.name);
        body += &docstring(field.docstring.as_deref().unwrap_or_default());
    }
    let header = format!("\n@dataclasses.dataclass(frozen=True)\nclass {}", item.name);
    Ok(block(&header, item.docstring.as_deref().unwrap_or_default(), &body))
}

pub fn stubs(model: &Model, values: &str, idioms: &str) -> Result<String> {
    let (mut text, members) = split_idioms(model, idioms);
    text += values;
    for callback in &model.callbacks {
        let inputs: Result<Vec<_>> = callback.inputs.iter().map(|arg| types::python(&arg.ty, Place::Field)).collect();
        let name = callback.owner.as_deref().unwrap_or_default();
        text += &format!("\n_{name}: TypeAlias = Callable[[{}], object]\n", inputs?.join(", "));
    }
    for (name, item) in &model.classes {
        text += &class(name, item, members.get(name.as_str()).map_or("", String::as_str))?;
    }
    for call in &model.functions {
        text += &format!("\n{}", function(call)?);
    }
    let defined = text.lines().filter_map(|line| line.strip_prefix("class ").or(line.strip_prefix("def ")));
    let names: Vec<_> = defined.filter_map(|rest| rest.split(['(', ':']).next()).collect();
    let public: Vec<_> = names.into_iter().filter(|name| !name.starts_with('_')).collect();
    Ok(format!("{text}\n__all__ = {public:?}\n"))
}

/// Separates the hand-written members of generated classes from the rest of the hand-written stubs.
fn split_idioms<'a>(model: &Model, idioms: &'a str) -> (String, BTreeMap<&'a str, String>) {
    let mut rest = String::new();
    let mut members = BTreeMap::<_, String>::new();
    let mut inside = None;
    for line in idioms.split_inclusive('\n') {
        if !line.starts_with([' ', '\n']) {
            let class = line.strip_prefix("class ").and_then(|line| line.strip_suffix(":\n"));
            inside = class.filter(|&name| model.classes.contains_key(name));
        }
        match inside {
            Some(class) => members.entry(class).or_default().push_str(line.strip_prefix("    ").unwrap_or("\n")),
            None => rest += line,
        }
    }
    (rest, members)
}

fn class(name: &str, class: &Class, by_hand: &str) -> Result<String> {
    let mut body = class.calls.iter().map(function).collect::<Result<String>>()?;
    for (wanted, text) in [
        (class.closes_on_exit, CLOSING),
        (class.eq, "def __eq__(self, other: object, /) -> bool: ...\n"),
        (class.hash, "def __hash__(self) -> int: ...\n"),
        (true, by_hand),
    ] {
        body += if wanted { text } else { "" };
    }
    Ok(block(&format!("\n@final\nclass {name}"), &class.doc, &body))
}

fn function(call: &Call) -> Result<String> {
    let (decorator, receiver, place) = match call.kind {
        Kind::Function => ("", None, Place::Result),
        Kind::New => ("", Some("cls"), Place::Result),
        Kind::Static => ("@staticmethod\n", None, Place::Result),
        Kind::Method => ("", Some("self"), Place::Result),
        Kind::Property => ("@property\n", Some("self"), Place::Field),
    };
    let spell = || {
        let mut inputs = Vec::from_iter(receiver.map(str::to_owned));
        for input in &call.inputs {
            let ty = types::python(&input.ty, Place::Argument)?;
            let default = assigned(&input.default)?;
            inputs.push(format!("{}: {ty}{default}", input.name));
        }
        let output = call.output.as_ref().map_or(Ok("None".to_owned()), |ty| types::python(ty, place))?;
        let output = if call.is_async { format!("Coroutine[Any, Any, {output}]") } else { output };
        let name = if call.kind == Kind::New { "__new__" } else { &call.name };
        anyhow::Ok(format!("{decorator}def {name}({}) -> {output}", inputs.join(", ")))
    };
    Ok(block(&spell().with_context(|| format!("cannot generate `{}`", call.name))?, &call.doc, ""))
}

/// What `inspect.signature` reads.
pub fn text_signature(call: &Call) -> Result<String> {
    let mut inputs = Vec::from_iter((call.kind == Kind::Method).then(|| "$self".to_owned()));
    for input in &call.inputs {
        inputs.push(input.name.clone() + &assigned(&input.default)?.replacen(" = ", "=", 1));
    }
    Ok(format!("({})", inputs.join(", ")))
}

fn assigned(default: &Option<DefaultValueMetadata>) -> Result<String> {
    default.as_ref().map_or(Ok(String::new()), |value| Ok(format!(" = {}", types::default(value)?.1)))
}

fn docstring(doc: &str) -> String {
    let escaped = doc.replace('\\', "\\\\").replace('"', "\\\"");
    if doc.is_empty() { String::new() } else { format!("\"\"\"{escaped}\"\"\"\n") }
}

/// A class or function: its header, then its docstring and body, indented.
fn block(header: &str, doc: &str, body: &str) -> String {
    let inner = docstring(doc) + body;
    if inner.is_empty() {
        return format!("{header}: ...\n");
    }
    inner.lines().fold(format!("{header}:\n"), |text, line| text + format!("    {line}").trim_end() + "\n")
}
