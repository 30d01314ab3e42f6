//! `cargo xtask bundle`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::workspace::{CLI, Workspace, cargo, output, root, run};

/// A program that cargo has built.
struct Program {
    path: PathBuf,
    /// The folder of its package, then its target: `ivf-search`.
    name: String,
    is_harness: bool,
    is_benchmark: bool,
}

pub fn build(arguments: &[&str]) -> Result<()> {
    let (options, packages): (Vec<&str>, Vec<&str>) =
        arguments.iter().partition(|word| word.starts_with('-'));
    for option in &options {
        ensure!(
            matches!(*option, "--tests" | "--benches"),
            "bundle takes --tests and --benches, not {option}"
        );
    }
    let bundle = Workspace::read()?.target_directory().join("bundle");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }
    for program in compile(&["--package", CLI, "--no-default-features"])? {
        strip(&program.path, &bundle.join("warpnear"))?;
    }
    if options.contains(&"--tests") {
        let mut selection: Vec<&str> = packages.iter().flat_map(|&package| ["--package", package]).collect();
        if selection.is_empty() {
            selection = vec!["--workspace", "--exclude", "xtask", "--exclude", "warpnear-benches"];
        }
        selection.extend(["--tests", "--no-default-features", "--features", "cuda"]);
        for test in compile(&selection)?.iter().filter(|program| program.is_harness) {
            // There are dozens, each with its own copy of the libraries.
            let copy = bundle.join("tests").join(&test.name);
            strip(&test.path, &copy)?;
            run(Command::new("gzip").arg("-3").arg(copy))?;
        }
        fs::copy(root().join("xtask/run-tests"), bundle.join("run-tests"))?;
    }
    if options.contains(&"--benches") {
        let programs = compile(&["--package", "warpnear-benches", "--benches"])?;
        for benchmark in programs.iter().filter(|program| program.is_benchmark) {
            strip(&benchmark.path, &bundle.join(&benchmark.name))?;
        }
    }
    run(Command::new("du").arg("-sh").arg(bundle))
}

fn compile(selection: &[&str]) -> Result<Vec<Program>> {
    let mut command = cargo("build");
    command.args(["--release", "--message-format=json-render-diagnostics"]).args(selection);
    let program = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let package = Path::new(message["manifest_path"].as_str()?).parent()?.file_name()?;
        Some(Program {
            path: message["executable"].as_str()?.into(),
            name: format!("{}-{}", package.display(), message["target"]["name"].as_str()?),
            is_harness: message["profile"]["test"] == true,
            is_benchmark: message["target"]["kind"][0] == "bench",
        })
    };
    Ok(output(&mut command)?.lines().filter_map(program).collect())
}

fn strip(program: &Path, copy: &Path) -> Result<()> {
    copy.parent().map(fs::create_dir_all).transpose()?;
    run(Command::new("strip").arg("-o").arg(copy).arg(program))
}
