//! What NVIDIA's assembler makes of a module.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::toolchain::Toolchain;

/// The resources of each thread of a kernel.
#[derive(Debug, Default, PartialEq)]
pub struct Usage {
    pub kernel: String,
    registers: u32,
    spill_bytes: u32,
    stack_bytes: u32,
}

impl Usage {
    pub fn uses_local_memory(&self) -> bool {
        self.spill_bytes + self.stack_bytes > 0
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, registers, spill_bytes, stack_bytes } = self;
        write!(
            formatter,
            "{kernel:32} {registers:3} registers {spill_bytes:5} B spilled {stack_bytes:5} B stack"
        )
    }
}

/// Assembles `ptx`, passes on any warnings, and says what each kernel needs.
pub fn assemble(toolchain: &Toolchain, ptx: &Path, architecture: &str, scratch: &Path) -> Result<Vec<Usage>> {
    let cubin = scratch.join("ptx").join(ptx.with_extension("cubin").file_name().unwrap_or_default());
    let mut ptxas = toolchain.command("ptxas");
    let output = ptxas.args(["-v", "-arch", architecture, "-o"]).arg(cubin).arg(ptx).output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "ptxas refuses {}:\n{report}", ptx.display());
    // The driver's compiler would print such a remark to users' terminals.
    ensure!(!report.contains("(C7"), "ptxas has a remark on {}:\n{report}", ptx.display());
    for line in report.lines().filter(|line| line.contains("warning")) {
        eprintln!("{line}");
    }
    Ok(parse(&report))
}

/// The figures of a function that was not inlined count towards the kernel that they follow.
fn parse(report: &str) -> Vec<Usage> {
    let mut kernels: Vec<Usage> = Vec::new();
    for line in report.lines() {
        if let Some(kernel) = line.split('\'').nth(1).filter(|_| line.contains("Compiling entry function")) {
            kernels.push(Usage { kernel: kernel.into(), ..Usage::default() });
        }
        let number_before = |label| line.split_once(label)?.0.rsplit(' ').next()?.parse::<u32>().ok();
        if let Some(usage) = kernels.last_mut() {
            usage.registers += number_before(" registers").unwrap_or(0);
            usage.spill_bytes += number_before(" bytes spill stores").unwrap_or(0);
            usage.stack_bytes += number_before(" bytes stack frame").unwrap_or(0);
        }
    }
    kernels
}

#[cfg(test)]
mod tests {
    use super::{Usage, parse};

    #[test]
    fn registers_spills_and_frames_are_read() {
        let report = "ptxas info    : 0 bytes gmem\n\
            ptxas info    : Compiling entry function 'scan' for 'sm_80'\n\
            ptxas info    : Function properties for scan\n    \
            24 bytes stack frame, 16 bytes spill stores, 20 bytes spill loads\n\
            ptxas info    : Used 64 registers, used 1 barriers, 24 bytes cumulative stack size\n";
        let expected = Usage { kernel: "scan".into(), registers: 64, spill_bytes: 16, stack_bytes: 24 };
        assert_eq!(parse(report), [expected]);
    }
}
