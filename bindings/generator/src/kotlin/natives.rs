//! The library's C functions as JNA binds them, and the tables through which Rust calls Kotlin.

use std::collections::BTreeSet;

use heck::ToUpperCamelCase;
use uniffi_meta::{clone_fn_symbol_name, free_fn_symbol_name, init_callback_vtable_fn_symbol_name};

use super::block;
use super::types::{self, ident};
use crate::interface::{Abi, CRATE, Call, Interface, Object, comma_separated};

/// The JNA type of what Kotlin hands to Rust.
fn passed(abi: Abi) -> &'static str {
    match abi {
        Abi::Void => "Unit",
        Abi::Byte => "Byte",
        Abi::Int32 => "Int",
        Abi::Int64 | Abi::Handle => "Long",
        Abi::Float32 => "Float",
        Abi::Float64 => "Double",
        Abi::Buffer => "PassedBuffer",
        Abi::BorrowedBytes => "BorrowedBytes",
    }
}

/// The JNA type of what Rust hands to Kotlin.
fn received(abi: Abi) -> &'static str {
    if abi == Abi::Buffer { "ReceivedBuffer" } else { passed(abi) }
}

fn external(call: &Call) -> String {
    let mut parameters = Vec::new();
    if call.has_receiver() {
        parameters.push("receiver: Long".to_owned());
    }
    for input in &call.inputs {
        parameters.push(format!("{}: {}", ident(&input.name), passed(Abi::of_input(input))));
    }
    if call.is_async {
        return format!("external fun {}({}): Long\n", call.symbol, parameters.join(", "));
    }
    parameters.push("callStatus: Pointer".into());
    format!("external fun {}({}): {}\n", call.symbol, parameters.join(", "), received(call.result()))
}

pub fn functions(interface: &Interface) -> String {
    let mut start = format!("registerNatives(Functions::class.java)\nrequireInterface({}L)\n", interface.digest);
    let mut body = format!(
        "external fun ffi_{CRATE}_rustbuffer_alloc(size: Long, callStatus: Pointer): ReceivedBuffer\n\
         external fun ffi_{CRATE}_rustbuffer_free(buffer: PassedBuffer, callStatus: Pointer)\n"
    );
    body.extend(interface.calls().map(external));
    for name in interface.objects.keys() {
        body +=
            &format!("external fun {}(handle: Long, callStatus: Pointer): Long\n", clone_fn_symbol_name(CRATE, name));
        body += &format!("external fun {}(handle: Long, callStatus: Pointer)\n", free_fn_symbol_name(CRATE, name));
    }
    for name in interface.callbacks.keys() {
        let symbol = init_callback_vtable_fn_symbol_name(CRATE, name);
        body += &format!("external fun {symbol}(table: Pointer)\n");
        start += &format!("{symbol}({name}Table.toNative())\n");
    }
    let futures: BTreeSet<_> = interface.calls().filter(|call| call.is_async).map(Call::result).collect();
    for abi in futures {
        let [poll, complete, free] = ["poll", "complete", "free"].map(|verb| abi.future_function(verb));
        body += &format!("val {poll}: Long = addressOf(\"{poll}\")\n");
        body += &format!("external fun {complete}(future: Long, callStatus: Pointer): {}\n", received(abi));
        body += &format!("external fun {free}(future: Long)\n");
    }
    start += "forwardLogs()";

    let count = |call: &Call, abi| call.inputs.iter().filter(|input| Abi::of_input(input) == abi).count();
    let most_structs =
        interface.calls().map(|call| count(call, Abi::Buffer).max(count(call, Abi::BorrowedBytes))).max();
    format!(
        "\n/** The most structs of one type that a call takes. See Note [Structs]. */\n\
         internal const val STRUCTS_PER_CALL = {}\n\n{}",
        most_structs.unwrap_or(0).max(1),
        block("internal object Functions", &format!("{}\n{body}", block("init", &start)))
    )
}

pub fn callback_table(interface: &Interface, name: &str, callback: &Object) -> String {
    let mut text = String::new();
    let mut objects = Vec::new();
    for call in &callback.calls {
        let mut parameters = vec!["handle: Long".to_owned()];
        for input in &call.inputs {
            parameters.push(format!("{}: {}", ident(&input.name), received(Abi::of_input(input))));
        }
        let signature = format!("fun callback({}, result: Pointer?, callStatus: Pointer)", parameters.join(", "));
        let lift = |input: &uniffi_meta::FnParamMetadata| types::lift(interface, &input.ty, &ident(&input.name));
        let arguments = comma_separated(call.inputs.iter().map(lift));
        let mut work = format!("{name}Table.get(handle).{}({arguments})", ident(&call.name));
        if let Some(output) = &call.output {
            work = format!("val value = {work}\nstore(result!!, {})", types::lower(interface, output, "value"));
        }
        if call.throws {
            work = block("reportingFailure(callStatus)", &work);
        }
        let method = format!("{name}{}", call.name.to_upper_camel_case());
        text += &format!("\ninternal interface {method}Callback : Callback {{ {signature} }}\n\n");
        text += &block(
            &format!("private object {method} : {method}Callback"),
            &block(&format!("override {signature}"), &work),
        );
        objects.push(method);
    }
    text + &format!("\ninternal object {name}Table : CallbackTable<{name}>({})\n", objects.join(", "))
}
