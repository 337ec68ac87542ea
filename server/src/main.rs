use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(cushare_server::run(std::env::args_os()))
}
