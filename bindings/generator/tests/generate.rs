//! What the generator makes of small interfaces, and what it refuses.

use cushare_generator::{Output, generate};

fn made(udl: &str, rules: &str, idioms: &str) -> anyhow::Result<Output> {
    generate(&format!("namespace demo {{}};\n{udl}"), &format!("[bindings.pyo3]\n{rules}"), idioms)
}

fn refusal(udl: &str, rules: &str) -> String {
    format!("{:#}", made(udl, rules, "").unwrap_err())
}

#[test]
fn a_method_added_to_the_udl_appears_with_its_docs_and_defaults() {
    let added =
        "interface Event {\n/// Says \"hello\".\nsequence<u64> greet([ByRef] string who, optional f64 pitch = 0.5);";
    let udl = include_str!("../../../src/cushare.udl").replace("interface Event {", added);
    let output = generate(&udl, include_str!("../../../uniffi.toml"), "").unwrap();
    assert!(output.rust.contains("self.inner.greet(&*who, pitch)"));
    let stub =
        "    def greet(self, who: str, pitch: float = 0.5) -> list[int]:\n        \"\"\"Says \\\"hello\\\".\"\"\"";
    assert!(output.stubs.contains(stub), "{}", output.stubs);
}

#[test]
fn rules_choose_properties_names_and_the_gil() {
    let udl = "interface Door { i32 width(); void wait(); void release(); };";
    let rules = "properties = ['Door.width']\nrelease_gil = ['Door.wait']\nrename = { '*.release' = 'close' }";
    let output = made(udl, rules, "").unwrap();
    assert!(output.stubs.contains("    @property\n    def width(self) -> int"));
    assert!(output.stubs.contains("def close(self)") && output.stubs.contains("def __exit__"));
    assert!(output.rust.contains("gil::release(py, || Ok(self.inner.wait()))"));
    assert!(output.rust.contains("gil::hold(py, || Ok(self.inner.release()))"));
}

#[test]
fn hand_written_stubs_join_their_class() {
    let idioms = "class Door:\n    def knock(self) -> None: ...\n\ndef ring() -> None: ...\n";
    let stubs = made("interface Door { void open(); };", "", idioms).unwrap().stubs;
    assert_eq!(stubs.matches("class Door").count(), 1);
    assert!(stubs.contains("    def open(self) -> None: ...\n\n    def knock(self) -> None: ...\n"), "{stubs}");
    assert!(stubs.contains(r#"__all__ = ["ring", "Door"]"#));
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (udl, rules, item, cause) in [
        ("interface Door { void set(record<string, duration> keys); };", "", "Door.set", "Duration"),
        ("interface Door { timestamp built(); };", "", "built", "Timestamp"),
        ("dictionary Plan { duration time; };", "", "Plan", "Duration"),
        ("[Enum] interface Shape { Dot(i32 size); };", "", "Shape", "fields"),
        ("callback interface Bell { void ring(); };", "", "Bell", "callback interface"),
        ("[Trait, WithForeign] interface Bell { i32 ring(); };", "", "Bell.ring", "returns nothing"),
        ("[Traits=(Display)] interface Door {};", "", "Door", "Debug, Eq and Hash"),
        ("interface Door { void swap([ByRef] bytes a, [ByMutRef] bytes b); };", "", "Door.swap", "overlap"),
        ("interface Door { void walk(i32 from); };", "", "Door.walk", "keyword"),
        ("interface Door { i32 side(i32 n); };", "properties = ['Door.side']", "Door.side", "no arguments"),
        ("interface Key {}; interface Door { Key key(); };", "omit = ['Key']", "Door.key", "leaves out"),
        ("interface Door { void wait(); };", "release_gil = ['Door.wiat']", "Door.wiat", "not in the UDL"),
    ] {
        let message = refusal(udl, rules);
        assert!(message.contains(item) && message.contains(cause), "{udl}: {message}");
    }
}
