//! UDL can give a default only as a literal, so those of a pipeline's options are held to the core's here.

#[expect(dead_code, reason = "the core's private options are in the same record")]
#[path = "../../../src/pipeline/options.rs"]
mod options;

const UDL: &str = include_str!("../../../src/cushare.udl");

/// The literals that the UDL gives an option, as a field or as a parameter.
fn literals(option: &str) -> Vec<&'static str> {
    let code = UDL.lines().filter(|line| !line.trim_start().starts_with("//"));
    let rests = code.filter_map(|line| line.split_once(&format!(" {option} = ")));
    let values = rests.filter_map(|(_, rest)| rest.split([',', ';', ')']).next());
    values.filter(|value| *value != "null").collect()
}

#[test]
fn the_udl_has_the_cores_defaults() {
    let core = options::Options::default();
    for (option, default) in [
        ("lanes", core.lanes.to_string()),
        ("max_input_bytes", core.max_input_bytes.to_string()),
        ("max_output_bytes", core.max_output_bytes.to_string()),
        ("graphs", core.graphs.to_string()),
        ("max_graphs", core.max_graphs.to_string()),
        ("capture_on_demand", core.capture_on_demand.to_string()),
        ("max_packed_requests", core.max_packed_requests.to_string()),
        ("name", format!("{:?}", core.name)),
    ] {
        let found = literals(option);
        assert!(!found.is_empty() && found.iter().all(|value| *value == default), "{option}: {found:?}, not {default}");
    }
}
