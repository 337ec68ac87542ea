//! Functions, methods, properties and constructors, each with its overloads.

use anyhow::Result;
use heck::ToUpperCamelCase;
use uniffi_meta::{FnParamMetadata, PassBy};

use super::types::{self, ident, is_index, is_size};
use super::{block, kdoc};
use crate::interface::{Abi, Call, Interface, Role, comma_separated, indent, is_body};
use crate::rules::Wait;

const NIO_BUFFER: &str = "java.nio.Buffer";
const ARRAYS: [&str; 6] = ["Byte", "Short", "Int", "Long", "Float", "Double"];

#[derive(Clone)]
struct Parameter<'a> {
    input: &'a FnParamMetadata,
    name: String,
    ty: String,
    default: Option<String>,
}

fn parameters<'a>(interface: &Interface, call: &'a Call) -> Result<Vec<Parameter<'a>>> {
    let mut parameters = Vec::new();
    for input in call.parameters() {
        let ty = if Abi::of_input(input) == Abi::BorrowedBytes {
            NIO_BUFFER.into()
        } else if is_index(&input.name, &input.ty) {
            "Int".into()
        } else {
            types::spell(interface, &input.ty)
        };
        let default = match &input.default {
            Some(default) => Some(types::default(interface, default)?),
            None => interface.defaults_to_new_record(call, input).then(|| format!("{ty}()")),
        };
        parameters.push(Parameter { input, name: ident(&input.name), ty, default });
    }
    Ok(parameters)
}

fn declared(parameters: &[Parameter]) -> String {
    comma_separated(parameters.iter().map(|Parameter { name, ty, default, .. }| match default {
        Some(default) => format!("{name}: {ty} = {default}"),
        None => format!("{name}: {ty}"),
    }))
}

fn names(parameters: &[Parameter]) -> String {
    comma_separated(parameters.iter().map(|parameter| parameter.name.clone()))
}

fn overloads_for_java(call: &Call, parameters: &[Parameter]) -> &'static str {
    if !call.is_async && parameters.iter().any(|parameter| parameter.default.is_some()) { "@JvmOverloads " } else { "" }
}

/// An expression that calls the C function, and gives its raw result.
fn raw_call(interface: &Interface, call: &Call) -> String {
    let mut statements = String::new();
    let mut arguments = Vec::new();
    if call.has_receiver() {
        arguments.push("cloneHandle()".to_owned());
    }
    for input in &call.inputs {
        let name = ident(&input.name);
        arguments.push(match Abi::of_input(input) {
            Abi::BorrowedBytes => format!("lowerSpan({name})"),
            // This can fail, so it comes before any handle is cloned.
            Abi::Buffer => {
                let lowered = format!("lowered{}", input.name.to_upper_camel_case());
                statements += &format!("val {lowered} = {}\n", types::lower(interface, &input.ty, &name));
                lowered
            }
            _ if is_index(&input.name, &input.ty) => format!("{name}.toLong()"),
            _ if is_body(&input.ty) => types::lower(interface, &input.ty, &format!("WeakBody({name})")),
            _ => types::lower(interface, &input.ty, &name),
        });
    }
    let symbol = &call.symbol;
    let arguments = arguments.join(", ");
    if call.is_async {
        let [poll, complete, free] = ["poll", "complete", "free"].map(|verb| call.result().future_function(verb));
        statements += &format!(
            "val future = Functions.{symbol}({arguments})\n\
             awaitFuture(future, Functions.{poll}, Functions::{complete}, Functions::{free})"
        );
    } else {
        let separator = if arguments.is_empty() { "" } else { ", " };
        statements += &format!("callRust {{ status -> Functions.{symbol}({arguments}{separator}status) }}");
    }
    // An object may keep what the call needs, such as a pipeline's body.
    wrapped(if call.has_receiver() { "keeping(this)" } else { "kotlin.run" }, &statements)
}

fn wrapped(function: &str, statements: &str) -> String {
    block(function, statements).trim_end().to_owned()
}

/// An expression that does all of a call's work.
fn work(interface: &Interface, call: &Call, owner: Option<&str>, parameters: &[Parameter]) -> String {
    let rule = &call.rule;
    let mut work = raw_call(interface, call);
    if let Some(output) = &call.output {
        work = types::lift(interface, output, &work);
    }
    if let Some(after) = &rule.kotlin_after {
        work += &format!(".also {{ {after} }}");
    }
    // See Note [Virtual threads].
    if let Some(form) = &rule.async_form {
        work = format!("if (canPark()) parking {{ {}({}) }} else {work}", ident(form), names(parameters));
    } else if rule.waits == Some(Wait::ForDevice) {
        work = wrapped("deviceWaits.offload", &work);
    } else if rule.waits == Some(Wait::ForLane) {
        work = wrapped("laneWaits.offload", &work);
    }
    for Parameter { input, name, .. } in parameters.iter().rev().filter(|parameter| parameter.ty == NIO_BUFFER) {
        let access = if input.pass_by == PassBy::MutRef { "writing" } else { "reading" };
        work = format!("{access}({name}) {{ {name} ->\n{}}}", indent(&work, 4));
    }
    let of_class = owner.filter(|_| call.has_receiver()).and_then(|owner| interface.rules.of(owner).kotlin_before);
    for before in rule.kotlin_before.iter().chain(&of_class) {
        work = wrapped("kotlin.run", &format!("{before}\n{work}"));
    }
    work
}

/// Another type for some of a call's parameters.
struct Overload {
    applies_to: fn(&Parameter) -> bool,
    ty: String,
    /// What turns one into the usual type, with `{}` for its name.
    conversion: String,
}

fn overloads(call: &Call, parameters: &[Parameter]) -> Vec<Overload> {
    let is_bytes: fn(&Parameter) -> bool = |parameter| parameter.ty == NIO_BUFFER;
    let is_long_size: fn(&Parameter) -> bool = |parameter| is_size(&parameter.input.ty) && parameter.ty == "Long";
    if parameters.iter().any(is_bytes) {
        let elements = if call.rule.kotlin_bytes_only { &ARRAYS[..1] } else { &ARRAYS };
        let array = |element: &&str| Overload {
            applies_to: is_bytes,
            ty: format!("{element}Array"),
            // An array of bytes has no order of its own, so it must pass where a buffer's is checked.
            conversion: if *element == "Byte" {
                "java.nio.ByteBuffer.wrap({}).order(java.nio.ByteOrder.nativeOrder())".into()
            } else {
                format!("java.nio.{element}Buffer.wrap({{}})")
            },
        };
        return elements.iter().map(array).collect();
    }
    if call.rule.kotlin_path {
        let applies_to = |parameter: &Parameter| parameter.ty == "String";
        return vec![Overload { applies_to, ty: "java.nio.file.Path".into(), conversion: "{}.nameOnDisk()".into() }];
    }
    if parameters.iter().any(is_long_size) {
        return vec![Overload { applies_to: is_long_size, ty: "Int".into(), conversion: "{}.toLong()".into() }];
    }
    Vec::new()
}

fn property(call: &Call, result: &str, work: &str) -> String {
    let name = ident(&call.name);
    let doc = kdoc(&call.doc);
    if call.rule.kotlin_int || call.output.as_ref().is_some_and(|ty| is_index(&call.name, ty)) {
        return format!("{doc}val {name}: Int get() = {work}.toInt()\n");
    }
    // Java would otherwise see `getHas...`.
    let java_name = if name.starts_with("has") { format!("@get:JvmName(\"{name}\") ") } else { String::new() };
    format!("{doc}{java_name}val {name}: {result} get() = {work}\n")
}

pub fn function(interface: &Interface, call: &Call, owner: Option<&str>) -> Result<String> {
    let parameters = parameters(interface, call)?;
    let work = work(interface, call, owner, &parameters);
    let result = call.output.as_ref().map_or("Unit".into(), |ty| types::spell(interface, ty));
    let doc = kdoc(&call.doc);
    let class = owner.unwrap_or_default();
    match call.role {
        Role::Close => return Ok(format!("{doc}override fun close(): Unit = {work}\n")),
        Role::Describe => return Ok(format!("override fun toString(): String = {work}\n")),
        Role::Equals => return Ok(format!("override fun equals(other: Any?): Boolean = other is {class} && {work}\n")),
        Role::Hash => return Ok(format!("override fun hashCode(): Int = {work}.toInt()\n")),
        Role::Method if call.rule.property => return Ok(property(call, &result, &work)),
        Role::Function | Role::Constructor | Role::Method => {}
    }

    let keyword = if call.is_async { "suspend fun" } else { "fun" };
    if call.rule.plumbing || call.rule.kotlin_wrapped {
        let name = format!("native{}", call.name.to_upper_camel_case());
        return Ok(format!("@JvmSynthetic internal {keyword} {name}({}): {result} = {work}\n", declared(&parameters)));
    }
    let name = ident(&call.name);
    let is_static = if call.role == Role::Constructor { "@JvmStatic " } else { "" };
    let head = format!("{doc}{is_static}{}{keyword} {name}", overloads_for_java(call, &parameters));
    let mut text = format!("{head}({}): {result} = {work}\n", declared(&parameters));
    for overload in overloads(call, &parameters) {
        let mut others = parameters.clone();
        let mut arguments = Vec::new();
        for parameter in &mut others {
            if (overload.applies_to)(parameter) {
                parameter.ty.clone_from(&overload.ty);
                arguments.push(overload.conversion.replace("{}", &parameter.name));
            } else {
                arguments.push(parameter.name.clone());
            }
        }
        text += &format!("\n{head}({}): {result} = {name}({})\n", declared(&others), arguments.join(", "));
    }
    Ok(text)
}

pub fn constructor(interface: &Interface, call: &Call) -> Result<String> {
    let parameters = parameters(interface, call)?;
    let head =
        format!("{}{}constructor({})", kdoc(&call.doc), overloads_for_java(call, &parameters), declared(&parameters));
    let mut handle = raw_call(interface, call);
    if call.rule.waits == Some(Wait::ForDevice) {
        handle = wrapped("deviceWaits.offload", &handle);
    }
    let making = format!("this(RawHandle({handle}))");
    let Some((body, others)) = parameters.split_last().filter(|(last, _)| is_body(&last.input.ty)) else {
        return Ok(format!("{head} : {making}\n"));
    };
    // Rust holds the body weakly, so the object and the call must be given the same `KeptBody`.
    let body = &body.name;
    let plain: Vec<_> = others.iter().map(|parameter| Parameter { default: None, ..parameter.clone() }).collect();
    Ok(format!(
        "{head} : this({}, KeptBody({body}))\n\nprivate constructor({}, {body}: KeptBody) : {making} {{ kept = {body} }}\n",
        names(others),
        declared(&plain)
    ))
}
