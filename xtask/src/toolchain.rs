//! The programs that turn kernels into PTX and check it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::output;

/// Another release of rustc gives other PTX.
const RUST_VERSION: &str = "1.95.0";

fn how_to_install() -> String {
    format!(
        "this needs Rust {RUST_VERSION} with rust-src, and ptxas. Either run \
         `rustup component add rust-src` and put the CUDA toolkit's bin folder in PATH, or run\n\n    \
         micromamba create -y -p DIR -c conda-forge rust={RUST_VERSION} rust-src={RUST_VERSION} \
         cuda-version=13.0 cuda-nvcc-tools\n\nand set WARPNEAR_TOOLCHAIN=DIR.\n\nThe cause"
    )
}

/// The folder that `WARPNEAR_TOOLCHAIN` names.
pub fn prefix() -> Result<Option<PathBuf>> {
    let prefix = std::env::var_os("WARPNEAR_TOOLCHAIN").filter(|prefix| !prefix.is_empty());
    Ok(prefix.map(std::path::absolute).transpose()?)
}

/// The prefix in `WARPNEAR_TOOLCHAIN`, or else whatever is in `PATH`.
pub struct Toolchain {
    programs: PathBuf,
}

impl Toolchain {
    pub fn find() -> Result<Self> {
        let toolchain = Self { programs: prefix()?.map(|prefix| prefix.join("bin")).unwrap_or_default() };
        toolchain.check().with_context(how_to_install)?;
        Ok(toolchain)
    }

    fn check(&self) -> Result<()> {
        let sysroot = output(self.command("rustc").args(["--print", "sysroot"]))?;
        let sources = Path::new(sysroot.trim()).join("lib/rustlib/src/rust/library/core");
        ensure!(sources.is_dir(), "{} is missing", sources.display());
        output(self.command("ptxas").arg("--version"))?;
        let version = output(self.command("rustc").arg("--version"))?;
        if version.split(' ').nth(1) != Some(RUST_VERSION) {
            eprintln!("warning: the committed PTX comes from rustc {RUST_VERSION}, not {}", version.trim());
        }
        Ok(())
    }

    pub fn path(&self, program: &str) -> PathBuf {
        self.programs.join(program)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.path(program));
        // `cargo run` puts its own compiler's libraries there, which would stand in for this one's.
        command.env_remove("LD_LIBRARY_PATH");
        command
    }
}
