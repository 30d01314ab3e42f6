//! The project's own commands. `cargo xtask` lists them.

mod kernels;
mod ptx;
mod ptxas;
mod toolchain;
mod workspace;

use std::process::ExitCode;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  build-kernels [--check] [MODULE...]
      Compile the kernels to kernels-rs/ptx and report their registers and spills.
      With --check, write nothing, and fail on stale PTX, spills or stack frames.";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments.as_slice() {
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
