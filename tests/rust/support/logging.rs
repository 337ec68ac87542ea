//! What the SDK logs.

use std::sync::Mutex;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        LINES.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Starts afresh. Call it inside a scenario, which has the process to itself.
pub fn record_log() {
    // It fails if it has been done before.
    _ = log::set_logger(&Recorder);
    log::set_max_level(log::LevelFilter::Info);
    LINES.lock().unwrap().clear();
}

/// How many lines since then hold this text.
pub fn times_logged(text: &str) -> usize {
    LINES.lock().unwrap().iter().filter(|line| line.contains(text)).count()
}
