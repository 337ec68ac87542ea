//! Builds the simulated driver, which the library embeds, and UniFFI's scaffolding.
//!
//! Cargo cannot make a dependency yield a second shared library, so rustc is called directly. That also keeps
//! the simulator optimised in every profile, and its `cu*` symbols out of the SDK's own library.

use std::path::{Path, PathBuf};
use std::{env, fs, io, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=sim/src");
    let library = PathBuf::from(variable("OUT_DIR")).join("libcushare_sim.so");
    match env::var_os("CUSHARE_SIMULATOR_CACHE") {
        None => build_simulator(&library),
        Some(folder) => share_simulator(Path::new(&folder), &library).expect("the simulator's cache can be written"),
    }
    // Background threads run this library's code until the process ends.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    #[cfg(feature = "uniffi")]
    uniffi::generate_scaffolding("src/cushare.udl").expect("src/cushare.udl is valid");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

/// The project's scripts build the core a dozen times. They name a folder for each version of the simulator's source.
fn share_simulator(folder: &Path, library: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let lock = fs::File::create(folder.join("lock"))?;
    lock.lock()?;
    let shared = folder.join(variable("TARGET"));
    if !shared.exists() {
        let unfinished = folder.join("libcushare_sim.so");
        build_simulator(&unfinished);
        fs::rename(unfinished, &shared)?;
    }
    fs::copy(shared, library).map(drop)
}

fn build_simulator(library: &Path) {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["sim/src/lib.rs", "--crate-name=cushare_sim", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["-Copt-level=3", "-Cstrip=symbols", "--cap-lints=allow", "--target", &variable("TARGET")]);
    // A name of its own and local binding keep it apart from a real driver in the same process.
    rustc.arg("-Clink-arg=-Wl,-soname,libcushare_sim.so,-Bsymbolic,-z,nodelete");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(library);
    assert!(rustc.status().expect("rustc runs").success(), "the simulator did not build");
}
