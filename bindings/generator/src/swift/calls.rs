//! Functions, methods, properties and initialisers.

use anyhow::{Result, ensure};
use heck::ToUpperCamelCase;
use uniffi_meta::{FnParamMetadata, PassBy};

use super::types::{self, ident};
use super::{access, block, doc};
use crate::interface::{Abi, BODY, Call, Interface, Role, is_body};

/// The name, and the label of each parameter. A rule spells them as Swift does: `copy(from:)`.
fn name_and_labels(call: &Call) -> Result<(String, Vec<String>)> {
    let Some(spelt) = &call.rule.swift else {
        let name = match call.role {
            Role::Close => "close".into(),
            Role::Constructor if call.name == "new" => "init".into(),
            _ => ident(&call.name),
        };
        return Ok((name, call.parameters().iter().map(|input| ident(&input.name)).collect()));
    };
    let (name, labels) = spelt.trim_end_matches(')').split_once('(').unwrap_or((spelt, ""));
    let labels: Vec<_> = labels.split_terminator(':').map(str::to_owned).collect();
    ensure!(labels.len() == call.inputs.len(), "`{spelt}` must have a label for each parameter of `{}`", call.name);
    Ok((name.to_owned(), labels))
}

fn parameter(interface: &Interface, call: &Call, input: &FnParamMetadata, label: &str) -> Result<String> {
    let ty = match Abi::of_input(input) {
        Abi::BorrowedBytes if input.pass_by == PassBy::MutRef => "UnsafeMutableRawBufferPointer".into(),
        Abi::BorrowedBytes => "UnsafeRawBufferPointer".into(),
        _ if is_body(&input.ty) => "@escaping @Sendable (Lane) throws -> Void".into(),
        _ => types::spell(interface, &input.ty),
    };
    let default = match &input.default {
        Some(default) => format!(" = {}", types::default(default)?),
        None if interface.defaults_to_new_record(call, input) => format!(" = {ty}()"),
        None => String::new(),
    };
    let name = ident(&input.name);
    let names = if label == name { name } else { format!("{label} {name}") };
    Ok(format!("{names}: {ty}{default}"))
}

/// Statements that call the C function, and leave what it returns in `raw`. `receiver` is the object, if there is one.
fn raw_call(interface: &Interface, call: &Call, receiver: &str) -> String {
    let attempt = if call.throws { "try" } else { "try!" };
    let mut statements = format!("{attempt} Library.requireLoaded()\n");
    let mut arguments = Vec::new();
    if call.has_receiver() {
        arguments.push(format!("{receiver}.cloneHandle()"));
    }
    for input in &call.inputs {
        let name = ident(&input.name);
        let lowered = format!("lowered{}", input.name.to_upper_camel_case());
        if Abi::of_input(input) == Abi::BorrowedBytes {
            // This can fail, so it comes before anything is allocated or cloned.
            statements += &format!("let {lowered} = {attempt} BorrowedBytes.lower(UnsafeRawBufferPointer({name}))\n");
            arguments.push(lowered);
        } else if is_body(&input.ty) {
            arguments.push(types::lower(interface, &input.ty, &format!("Closure{BODY}({name})")));
        } else {
            arguments.push(types::lower(interface, &input.ty, &name));
        }
    }
    let symbol = &call.symbol;
    let keep = if call.output.is_some() { "let raw = " } else { "" };
    if call.is_async {
        let [poll, complete, cancel, free] = ["poll", "complete", "cancel", "free"]
            .map(|verb| format!("{verb}: Functions.{}", call.result().future_function(verb)));
        statements += &format!("let future = Functions.{symbol}({})\n", arguments.join(", "));
        return statements + &format!("{keep}try await awaitFuture(future, {poll}, {complete}, {cancel}, {free})\n");
    }
    arguments.push("callStatus".into());
    statements + &format!("{keep}{attempt} callRust {{ callStatus in Functions.{symbol}({}) }}\n", arguments.join(", "))
}

pub fn member(interface: &Interface, call: &Call, owner: Option<&str>) -> Result<String> {
    let class = owner.unwrap_or_default();
    let access = if call.rule.plumbing { "" } else { access(interface, class) };
    let head = format!("{}{access}", doc(&call.doc));
    let (name, labels) = name_and_labels(call)?;
    let parameters =
        call.parameters().into_iter().zip(&labels).map(|(input, label)| parameter(interface, call, input, label));
    let parameters = parameters.collect::<Result<Vec<_>>>()?.join(", ");
    let effects = format!("{}{}", if call.is_async { " async" } else { "" }, if call.throws { " throws" } else { "" });

    let mut body = raw_call(interface, call, if call.role == Role::Equals { "this" } else { "self" });
    if name == "init" {
        return Ok(block(
            &format!("{head}convenience init({parameters}){effects}"),
            &(body + "self.init(rustHandle: raw)"),
        ));
    }
    if call.role == Role::Hash {
        return Ok(block(&format!("{head}func hash(into hasher: inout Hasher)"), &(body + "hasher.combine(raw)")));
    }
    let mut result = "Void".to_owned();
    if let Some(output) = &call.output {
        result = types::spell(interface, output);
        body += &format!("return {}", types::lift(interface, output, "raw"));
    }
    let returns = if call.output.is_some() { format!(" -> {result}") } else { String::new() };
    Ok(match call.role {
        Role::Describe => block(&format!("{head}var debugDescription: String"), &body),
        Role::Equals => block(&format!("{head}static func == (this: {class}, other: {class}) -> Bool"), &body),
        Role::Constructor => block(&format!("{head}static func {name}({parameters}){effects}{returns}"), &body),
        _ if call.rule.property => {
            block(&format!("{head}var {name}: {result}"), &block(&format!("get{effects}"), &body))
        }
        _ => block(&format!("{head}func {name}({parameters}){effects}{returns}"), &body),
    })
}
