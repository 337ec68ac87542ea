//! What the generator makes of small interfaces, and what it refuses.

use cushare_generator::python::{Output, generate};
use cushare_generator::{kotlin, swift};

const UDL: &str = include_str!("../../../src/cushare.udl");
const RULES: &str = include_str!("../../rules.toml");

fn with_event_method(method: &str) -> String {
    UDL.replace("interface Event {", &format!("interface Event {{\n{method}"))
}

fn made(udl: &str, rules: &str, idioms: &str) -> anyhow::Result<Output> {
    generate(&format!("namespace demo {{}};\n{udl}"), rules, idioms)
}

fn refusal(udl: &str, rules: &str) -> String {
    format!("{:#}", made(udl, rules, "").unwrap_err())
}

#[test]
fn a_method_added_to_the_udl_appears_with_its_docs_and_defaults() {
    let udl =
        with_event_method("/// Says \"hello\".\nsequence<i64> greet([ByRef] string who, optional f64 pitch = 0.5);");
    let kotlin = kotlin::generate(&udl, RULES).unwrap().public;
    assert!(kotlin.contains("/** Says \"hello\". */"));
    assert!(kotlin.contains("fun greet(who: String, pitch: Double = 0.5): List<Long>"));
    let swift = swift::generate(&udl, RULES, "libcushare.so").unwrap();
    assert!(swift.contains("/// Says \"hello\".\n  public func greet(who: String, pitch: Double = 0.5) -> [Int"));
    let output = generate(&udl, RULES, "").unwrap();
    assert!(output.rust.contains("self.inner.greet(&*who, pitch)"));
    let stub =
        "    def greet(self, who: str, pitch: float = 0.5) -> list[int]:\n        \"\"\"Says \\\"hello\\\".\"\"\"";
    assert!(output.stubs.contains(stub), "{}", output.stubs);
}

#[test]
fn rules_choose_properties_names_and_the_gil() {
    let udl = "interface Door { i32 width(); void wait(); void release(); };";
    let rules = "'Door.width' = { property = true }\n'Door.wait' = { waits = 'briefly' }";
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
        ("interface Door { i32 side(i32 n); };", "'Door.side' = { property = true }", "Door.side", "no arguments"),
        ("interface Key {}; interface Door { Key key(); };", "Key = { plumbing = true }", "Door.key", "leaves out"),
        ("interface Door { void wait(); };", "'Door.wiat' = { waits = 'briefly' }", "Door.wiat", "not in the UDL"),
    ] {
        let message = refusal(udl, rules);
        assert!(message.contains(item) && message.contains(cause), "{udl}: {message}");
    }
}

#[test]
fn one_rule_makes_a_property_in_every_language() {
    let udl = with_event_method("i32 colour_count();");
    let rules = format!("'Event.colour_count' = {{ property = true }}\n{RULES}");
    assert!(generate(&udl, &rules, "").unwrap().stubs.contains("@property\n    def colour_count(self) -> int"));
    assert!(kotlin::generate(&udl, &rules).unwrap().public.contains("val colourCount: Int"));
    assert!(swift::generate(&udl, &rules, "libcushare.so").unwrap().contains("public var colourCount: Int"));
}

#[test]
fn kotlin_and_swift_refuse_by_name_what_they_cannot_express() {
    for (method, rule, cause) in [
        ("u64 greet();", "", "a number is a Size"),
        ("[Async] void greet();", "", "can be cancelled"),
        ("i32 greet(i32 times);", "'Event.greet' = { property = true }", "no arguments"),
        ("void greet();", "'Event.greet' = { wait = 'briefly' }", "unknown field `wait`"),
    ] {
        let udl = with_event_method(method);
        let rules = format!("{rule}\n{RULES}");
        for error in [kotlin::generate(&udl, &rules).unwrap_err(), swift::generate(&udl, &rules, "").unwrap_err()] {
            let message = format!("{error:#}");
            assert!(message.contains("Event.greet") && message.contains(cause), "{method}: {message}");
        }
    }
}
