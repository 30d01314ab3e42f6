//! The project's own commands. `cargo xtask` lists them.

mod bundle;
mod kernels;
mod licences;
mod package;
mod platforms;
mod ptx;
mod ptxas;
mod toolchain;
mod workspace;

use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::workspace::{CLI, cargo, run};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo [BASE QUERIES]
      Build and run `warpnear demo`, on the GPU if there is one.
  test [CARGO_TEST_OPTION...]
      Run every test. Where nvidia-smi lists a card, a test that cannot use it fails.
  bundle [--tests] [--benches] [PACKAGE...]
      Build the command line, and on request the tests and benchmarks of every package or
      of those named, into target/bundle, for a GPU machine that has no Rust.
  package
      Make the wheel, the sdist and the program's archive, in target/dist.
  check-platforms [TARGET...]
      Check that everything compiles for aarch64 Linux, macOS and Windows, or for these targets.
  build-kernels [--check] [MODULE...]
      Compile the kernels to kernels-rs/ptx and report their registers and spills.
      With --check, write nothing, and fail on stale PTX, spills or stack frames.";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments.as_slice() {
        ["demo", rest @ ..] => demo(rest),
        ["test", rest @ ..] => test(rest),
        ["bundle", rest @ ..] => bundle::build(rest),
        ["package"] => package::build(),
        ["check-platforms", rest @ ..] => platforms::check(rest),
        ["build-kernels", rest @ ..] => kernels::build(rest),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn demo(arguments: &[&str]) -> Result<()> {
    let mut command = cargo("run");
    // Parquet takes as long to compile as all the rest.
    command.args(["--release", "--package", CLI, "--no-default-features"]);
    run(command.args(["--", "demo"]).args(arguments))
}

fn test(arguments: &[&str]) -> Result<()> {
    let mut command = cargo("test");
    let has_card =
        Command::new("nvidia-smi").arg("-L").output().is_ok_and(|listing| listing.status.success());
    if has_card && std::env::var_os("WARPNEAR_REQUIRE_GPU").is_none() {
        command.env("WARPNEAR_REQUIRE_GPU", "1");
    }
    if !arguments.iter().any(|argument| argument.starts_with("-p") || argument.starts_with("--package")) {
        command.arg("--workspace");
    }
    run(command.args(arguments))
}
