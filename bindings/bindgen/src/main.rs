//! UniFFI's stock command line, for the Python bindings that the suite compares ours with.

fn main() {
    uniffi::uniffi_bindgen_main();
}
