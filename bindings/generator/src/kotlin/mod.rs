//! The generated half of the Kotlin SDK. bindings/kotlin has the other half, and `internal/Wire.kt` what this calls.

mod calls;
mod classes;
mod natives;
mod types;
mod values;

use anyhow::Result;

use crate::interface::{Interface, indent, with_camel_case_names};

const NOTE: &str = "// Generated from src/cushare.udl and bindings/rules.toml. Do not edit.\n";

#[derive(Debug)]
pub struct Output {
    /// The package `cushare`.
    pub public: String,
    /// The package `cushare.internal`.
    pub internal: String,
}

impl Output {
    fn add(&mut self, interface: &Interface, name: &str, doc: &str, code: &str) {
        if interface.rules.of(name).plumbing {
            self.internal += &format!("\ninternal {code}");
        } else {
            self.public += &format!("\n{}{code}", kdoc(doc));
        }
    }
}

pub fn generate(udl: &str, rules: &str) -> Result<Output> {
    let interface = &Interface::read(udl, rules)?;
    let mut output = Output {
        public: format!(
            "{NOTE}@file:JvmName(\"Cushare\")\n@file:JvmMultifileClass\n\npackage cushare\n\nimport cushare.internal.*\n"
        ),
        internal: format!(
            "{NOTE}package cushare.internal\n\nimport com.sun.jna.Callback\nimport com.sun.jna.Pointer\nimport cushare.*\n"
        ),
    };
    for call in &interface.functions {
        output.public += &format!("\n{}", calls::function(interface, call, None)?);
    }
    for (name, object) in &interface.objects {
        output.add(interface, name, &object.doc, &classes::class(interface, name, object)?);
    }
    for (name, callback) in &interface.callbacks {
        output.add(interface, name, &callback.doc, &classes::callback_interface(interface, name, callback));
        output.internal += &natives::callback_table(interface, name, callback);
    }
    for record in &interface.records {
        let doc = record.docstring.as_deref().unwrap_or_default();
        output.add(interface, &record.name, doc, &values::record(interface, record)?);
        output.internal += &values::record_wire(interface, record);
    }
    for item in &interface.enums {
        let doc = item.docstring.as_deref().unwrap_or_default();
        output.add(interface, &item.name, doc, &values::enumeration(interface, item)?);
        output.internal += &values::enumeration_wire(interface, item);
    }
    output.internal += &natives::functions(interface);
    Ok(output)
}

fn kdoc(doc: &str) -> String {
    // Kotlin's comments nest.
    let doc = with_camel_case_names(doc.trim()).replace("/*", "/&#42;").replace("*/", "&#42;/");
    match doc.lines().count() {
        0 => String::new(),
        1 => format!("/** {doc} */\n"),
        _ => format!(
            "/**\n{} */\n",
            doc.lines().map(|line| format!(" * {line}").trim_end().to_owned() + "\n").collect::<String>()
        ),
    }
}

fn block(header: &str, body: &str) -> String {
    format!("{header} {{\n{}}}\n", indent(body, 4))
}
