//! The checkout, and running programs in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The package of the `warpnear` program.
pub const CLI: &str = "warpnear-cli";

/// What `cargo metadata` says of the workspace's own packages.
pub struct Workspace {
    metadata: Value,
}

impl Workspace {
    pub fn read() -> Result<Self> {
        let json = output(cargo("metadata").args(["--no-deps", "--format-version=1"]))?;
        Ok(Self { metadata: serde_json::from_str(&json)? })
    }

    pub fn target_directory(&self) -> PathBuf {
        self.metadata["target_directory"].as_str().map_or_else(|| root().join("target"), PathBuf::from)
    }

    fn package(&self, name: &str) -> Option<&Value> {
        self.metadata["packages"].as_array()?.iter().find(|package| package["name"] == name)
    }

    pub fn version_of(&self, name: &str) -> Result<&str> {
        self.package(name).and_then(|package| package["version"].as_str()).context("there is no such package")
    }

    pub fn features_of(&self, name: &str) -> impl Iterator<Item = &str> {
        let features = self.package(name).and_then(|package| package["features"].as_object());
        features.into_iter().flat_map(|features| features.keys().map(String::as_str))
    }
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A subcommand of the cargo that started this program, on this workspace.
pub fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.arg(subcommand).arg("--manifest-path").arg(root().join("Cargo.toml"));
    command
}

/// Runs a program that must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs a program that must succeed, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
