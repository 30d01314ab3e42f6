//! `cargo xtask check-platforms`.

use anyhow::Result;

use crate::toolchain::Toolchain;
use crate::workspace::{CLI, Workspace, root, run};

const TARGETS: [&str; 3] = ["aarch64-unknown-linux-gnu", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"];

/// The standard library comes from `rust-src`, which the kernels need anyway and which serves every target.
pub fn check(targets: &[&str]) -> Result<()> {
    let toolchain = Toolchain::find()?;
    let mut cargo = toolchain.command("cargo");
    cargo.current_dir(root()).env("RUSTC", toolchain.path("rustc")).env("RUSTC_BOOTSTRAP", "1");
    cargo.env("PYO3_NO_PYTHON", "1").env("RUSTFLAGS", "-Dwarnings").env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    // Parquet's zstd is C, and would need each target's own compiler.
    cargo.args(["check", "--locked", "-Zbuild-std", "--no-default-features"]);
    cargo.args(["--package", CLI, "--package", "warpnear-python"]);
    for target in if targets.is_empty() { &TARGETS } else { targets } {
        cargo.args(["--target", target]);
    }
    run(cargo.arg("--target-dir").arg(Workspace::read()?.target_directory().join("platforms")))
}
