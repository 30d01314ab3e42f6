//! `cargo xtask build-kernels`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::toolchain::Toolchain;
use crate::workspace::{Workspace, root, run};
use crate::{ptx, ptxas};

const PACKAGE: &str = "warpnear-kernels";

/// Every user's binary holds the PTX, and every driver compiles it.
const MAX_TOTAL_BYTES: u64 = 7_000_000;

/// Without these, rustc and LLVM each copy a call that reaches a barrier or a vote into both arms of a branch,
/// where the lanes of a warp then wait for each other for ever.
const KEEP_LANES_TOGETHER: &str =
    "-Zmir-enable-passes=-JumpThreading -Cllvm-args=-force-attribute=convergent";

/// A file `kernels-rs/ptx/NAME.ARCHITECTURE.ptx`.
struct Module {
    name: String,
    architecture: String,
    path: PathBuf,
}

pub fn build(arguments: &[&str]) -> Result<()> {
    let check = arguments.contains(&"--check");
    let wanted: Vec<&str> = arguments.iter().copied().filter(|&argument| argument != "--check").collect();
    let modules = modules()?;
    for name in &wanted {
        ensure!(
            modules.iter().any(|module| module.name == *name),
            "there is no module `{name}`; to add one, create an empty kernels-rs/ptx/{name}.sm_80.ptx"
        );
    }
    let (toolchain, workspace) = (Toolchain::find()?, Workspace::read()?);
    let mut faults = Vec::new();
    for module in modules.iter().filter(|module| wanted.is_empty() || wanted.contains(&&*module.name)) {
        let Module { name, architecture, path } = module;
        let fresh = compile(&toolchain, &workspace, module).with_context(|| format!("module `{name}`"))?;
        if fs::read_to_string(path)? != fresh {
            if check {
                faults.push(format!("{name} is stale; run `cargo xtask build-kernels {name}`"));
                continue;
            }
            fs::write(path, &fresh)?;
        }
        println!("{name} for {architecture}: {} kB", fresh.len().div_ceil(1000));
        for usage in ptxas::assemble(&toolchain, path, architecture, &workspace.target_directory())? {
            println!("  {usage}");
            if usage.uses_local_memory() {
                faults.push(format!("{} spills or has a stack frame", usage.kernel));
            }
        }
    }
    let total = modules.iter().map(|module| Ok(module.path.metadata()?.len())).sum::<Result<u64>>()?;
    if total > MAX_TOTAL_BYTES {
        faults.push(format!("the PTX takes {total} bytes in all, more than {MAX_TOTAL_BYTES}"));
    }
    ensure!(!check || faults.is_empty(), "the kernels fail the check:\n  {}", faults.join("\n  "));
    faults.iter().for_each(|fault| eprintln!("warning: {fault}"));
    Ok(())
}

fn modules() -> Result<Vec<Module>> {
    let folder = root().join("kernels-rs/ptx");
    fs::create_dir_all(&folder)?;
    let mut modules = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some((name, architecture)) = file.strip_suffix(".ptx").and_then(|stem| stem.split_once('.')) {
            modules.push(Module { name: name.into(), architecture: architecture.into(), path: path.clone() });
        }
    }
    modules.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(modules)
}

fn compile(toolchain: &Toolchain, workspace: &Workspace, module: &Module) -> Result<String> {
    let Module { name, architecture, .. } = module;
    // The flags differ between architectures, and would rebuild `core` in a shared folder.
    let folder = workspace.target_directory().join("ptx").join(architecture);
    let assembly = folder.join(format!("{name}.s"));
    let features: Vec<&str> = workspace.features_of(PACKAGE).filter(|&name| name != "simulator").collect();
    // A panic becomes a bare trap: no message, file name or line number reaches the PTX.
    let flags = format!(
        "-Ctarget-cpu={architecture} -Ctarget-feature=+ptx80 -Zunstable-options -Cpanic=immediate-abort \
         {KEEP_LANES_TOGETHER}"
    );
    let mut cargo = toolchain.command("cargo");
    cargo.current_dir(root()).env_remove("CARGO_ENCODED_RUSTFLAGS").env("RUSTFLAGS", flags);
    cargo.env("RUSTC", toolchain.path("rustc")).env("RUSTC_BOOTSTRAP", "1");
    cargo.args(["rustc", "--quiet", "--package", PACKAGE, "--features", &features.join(",")]);
    cargo.args(["--profile", "kernels", "--crate-type", "staticlib", "-Zbuild-std=core"]);
    cargo.args(["--target", "nvptx64-nvidia-cuda", "--target-dir"]).arg(&folder);
    // Every other module's kernels are unused here. Clippy sees the same source on the host.
    cargo.args(["--", "-Awarnings", "--cfg", &format!("ptx_module=\"{name}\"")]);
    // Arrays stay in registers only where every loop over them is unrolled and every call inlined.
    cargo.args(["-Cllvm-args=-unroll-threshold=2000", "-Cllvm-args=-inline-threshold=1000000"]);
    run(cargo.arg(format!("--emit=asm={}", assembly.display())))?;
    ptx::finish(&fs::read_to_string(assembly)?)
}
