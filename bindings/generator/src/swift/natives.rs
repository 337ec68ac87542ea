//! The library's C functions, and the tables through which Rust calls Swift.

use std::collections::BTreeSet;

use uniffi_meta::{FnParamMetadata, clone_fn_symbol_name, free_fn_symbol_name, init_callback_vtable_fn_symbol_name};

use super::types::{self, ident};
use super::{block, doc};
use crate::interface::{Abi, CRATE, Call, Interface, Object, comma_separated};

fn c_type(abi: Abi) -> &'static str {
    match abi {
        Abi::Void => "Void",
        Abi::Byte => "Int8",
        Abi::Int32 => "Int32",
        Abi::Int64 => "Int64",
        Abi::Float32 => "Float",
        Abi::Float64 => "Double",
        Abi::Handle => "UInt64",
        Abi::Buffer => "RustBuffer",
        Abi::BorrowedBytes => "ForeignBytes",
    }
}

fn function(symbol: &str, parameters: &str, result: &str) -> String {
    format!("static let {symbol}: @convention(c) ({parameters}) -> {result} = Library.function(\"{symbol}\")\n")
}

fn input_types(call: &Call) -> Vec<&'static str> {
    let receiver = call.has_receiver().then_some("UInt64");
    receiver.into_iter().chain(call.inputs.iter().map(|input| c_type(Abi::of_input(input)))).collect()
}

pub fn functions(interface: &Interface, library: &str) -> String {
    let mut body = format!("static let builtLibrary = {}\n", types::quoted(library));
    body += &format!("static let expectedDigest: Int64 = {}\n\n", interface.digest);
    body += &function(&format!("ffi_{CRATE}_rustbuffer_alloc"), "UInt64, CallStatus", "RustBuffer");
    body += &function(&format!("ffi_{CRATE}_rustbuffer_free"), "RustBuffer, CallStatus", "Void");
    for call in interface.calls() {
        let mut parameters = input_types(call);
        if call.is_async {
            body += &function(&call.symbol, &parameters.join(", "), "UInt64");
        } else {
            parameters.push("CallStatus");
            body += &function(&call.symbol, &parameters.join(", "), c_type(call.result()));
        }
    }
    for name in interface.objects.keys() {
        body += &function(&clone_fn_symbol_name(CRATE, name), "UInt64, CallStatus", "UInt64");
        body += &function(&free_fn_symbol_name(CRATE, name), "UInt64, CallStatus", "Void");
    }
    let futures: BTreeSet<_> = interface.calls().filter(|call| call.is_async).map(Call::result).collect();
    for abi in futures {
        body += &function(&abi.future_function("poll"), "UInt64, PollCallback, UInt64", "Void");
        body += &function(&abi.future_function("complete"), "UInt64, CallStatus", c_type(abi));
        body += &function(&abi.future_function("cancel"), "UInt64", "Void");
        body += &function(&abi.future_function("free"), "UInt64", "Void");
    }
    let mut registering = String::new();
    for name in interface.callbacks.keys() {
        let symbol = init_callback_vtable_fn_symbol_name(CRATE, name);
        body += &function(&symbol, "UnsafeRawPointer", "Void");
        registering += &format!("{symbol}(make{name}Table())\n");
    }
    body += &block("\nstatic func registerCallbacks()", &registering);
    block("enum Functions", &body)
}

/// A trait's protocol, and the function that makes its table.
pub fn callback(interface: &Interface, name: &str, callback: &Object) -> String {
    let mut requirements = String::new();
    let mut table = String::new();
    let mut entries = Vec::new();
    for call in &callback.calls {
        let method = ident(&call.name);
        let declare =
            |input: &FnParamMetadata| format!("{}: {}", ident(&input.name), types::spell(interface, &input.ty));
        let throws = if call.throws { " throws" } else { "" };
        let result = call.output.as_ref().map_or("Void".into(), |ty| types::spell(interface, ty));
        requirements +=
            &format!("func {method}({}){throws} -> {result}\n", comma_separated(call.inputs.iter().map(declare)));

        let pass = |input: &FnParamMetadata| {
            let name = ident(&input.name);
            format!("{name}: {}", types::lift(interface, &input.ty, &name))
        };
        let attempt = if call.throws { "try " } else { "" };
        let arguments = comma_separated(call.inputs.iter().map(pass));
        let mut work = format!("{attempt}CallbackHandle<any {name}>.get(handle).{method}({arguments})");
        if let Some(output) = &call.output {
            let lowered = types::lower(interface, output, "value");
            work = format!("let value = {work}\nresult?.storeBytes(of: {lowered}, as: {}.self)", c_type(call.result()));
        }
        if call.throws {
            work = block("reportingFailure(to: callStatus)", &work);
        }
        let names: String = call.inputs.iter().map(|input| format!("{}, ", ident(&input.name))).collect();
        let ty =
            format!("@convention(c) ({}, UnsafeMutableRawPointer?, CallStatus) -> Void", input_types(call).join(", "));
        table += &block(&format!("let {method}: {ty} ="), &format!("handle, {names}result, callStatus in\n{work}"));
        entries.push(format!("unsafeBitCast({method}, to: UnsafeRawPointer.self)"));
    }
    table += &format!("return makeCallbackTable([{}])", entries.join(", "));
    let protocol = block(&format!("{}protocol {name}: Sendable", doc(&callback.doc)), &requirements);
    format!("{protocol}\n{}", block(&format!("private func make{name}Table() -> UnsafeRawPointer"), &table))
}
