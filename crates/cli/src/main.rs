//! The `warpnear` program.

mod append;
mod bench;
mod build;
mod change;
mod convert;
mod data_set;
mod demo;
mod devices;
mod exact;
mod folder;
mod graph;
mod index_file;
mod info;
mod input;
mod output;
mod overwrite;
mod plot;
mod progress;
mod recall;
mod refine;
mod sample;
mod search;
mod tune;

use std::io::ErrorKind::BrokenPipe;
use std::process::ExitCode;

use clap::error::ErrorKind::InvalidValue;
use clap::{CommandFactory, Parser, Subcommand};
use warpnear_core::{Device, Error, Result};

/// Nearest-neighbour search on GPU and CPU.
#[derive(Parser)]
#[command(name = "warpnear", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// Where the work runs: auto, cpu, cuda or cuda:N
    #[arg(long, global = true, default_value = "auto", help_heading = "Global options")]
    device: String,

    /// Decides every random choice
    #[arg(long, global = true, default_value_t = 0, value_name = "N", help_heading = "Global options")]
    seed: u64,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Exact(exact::Exact),
    Refine(refine::Refine),
    Graph(graph::Graph),
    Build(build::Build),
    Add(change::Add),
    Remove(change::Remove),
    Search(search::Search),
    Tune(tune::Tune),
    Info(info::Info),
    Export(convert::Export),
    Import(convert::Import),
    Devices(devices::Devices),
    Bench(bench::Options),
}

/// What every subcommand is given.
struct Session {
    device: Device,
    seed: u64,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads our output, such as `head`, has seen enough.
        Err(Error::Io { source, .. }) if source.kind() == BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Ends the program with status 2.
fn usage_error(message: &str) -> ! {
    Arguments::command().error(InvalidValue, message).exit()
}

fn run(Arguments { command, device, seed }: Arguments) -> Result<()> {
    // A command that needs no device starts no driver.
    let session = || match device.parse() {
        Err(Error::InvalidInput(misspelling)) => usage_error(&misspelling),
        device => device.map(|device| Session { device, seed }),
    };
    match command {
        Command::Demo(command) => command.run(&session()?),
        Command::Exact(command) => command.run(&session()?),
        Command::Refine(command) => command.run(&session()?),
        Command::Graph(command) => command.run(&session()?),
        Command::Build(command) => command.run(&session()?),
        Command::Add(command) => command.run(&session()?),
        Command::Remove(command) => command.run(&session()?),
        Command::Search(command) => command.run(&session()?),
        Command::Tune(command) => command.run(&session()?),
        Command::Info(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::Devices(command) => command.run(),
        Command::Bench(options) => options.run(&session()?),
    }
}
