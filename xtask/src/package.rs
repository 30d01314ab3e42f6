//! `cargo xtask package`.

use std::env::consts::{ARCH, EXE_SUFFIX, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{CLI, Workspace, cargo, root, run};
use crate::{licences, toolchain};

const PYTHON: &str = "warpnear-python";

/// pyproject.toml takes every `LICENSE-*` of the checkout into a wheel.
const THIRD_PARTY: &str = "LICENSE-THIRD-PARTY";

/// Both builds have this folder and these flags, so that they share what they can.
struct Build {
    folder: PathBuf,
    rust_flags: Vec<String>,
    c_flags: String,
}

pub fn build() -> Result<()> {
    let workspace = Workspace::read()?;
    let (dist, build) = (workspace.target_directory().join("dist"), Build::new(&workspace)?);
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(&dist)?;
    run(&mut maturin("sdist", &dist)).context("packaging needs maturin: `pip install maturin`")?;
    archive(&workspace, &build, &dist)?;
    wheel(&build, &dist)?;
    for made in fs::read_dir(dist)? {
        println!("{}", made?.path().display());
    }
    Ok(())
}

impl Build {
    fn new(workspace: &Workspace) -> Result<Self> {
        // Panic messages would otherwise name the folders of whoever built the package.
        let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
        let cargo_home = cargo_home.or(std::env::home_dir().map(|home| home.join(".cargo")));
        let hidden = cargo_home.iter().map(PathBuf::as_path).chain([root()]);
        let mut rust_flags =
            Vec::from_iter(hidden.map(|path| format!("--remap-path-prefix={}=", path.display())));
        rust_flags.push("-Cstrip=symbols".into());
        let mut c_flags = String::new();
        let sysroot =
            toolchain::prefix()?.map(|prefix| prefix.join(format!("{ARCH}-conda-linux-gnu/sysroot")));
        match sysroot.filter(|sysroot| sysroot.is_dir()) {
            Some(sysroot) => {
                c_flags = format!("--sysroot={}", sysroot.display());
                // The compiler's own libgcc_s is built for this machine's glibc, and is not shipped.
                let startup = format!("-B{}", sysroot.join("usr/lib64").display());
                let linking = [&c_flags, &startup, "-Wl,--allow-shlib-undefined"];
                rust_flags.extend(linking.map(|flag| format!("-Clink-arg={flag}")));
            }
            None => {
                eprintln!("WARPNEAR_TOOLCHAIN has no sysroot, so these need a system as recent as this one.")
            }
        }
        Ok(Self { folder: workspace.target_directory().join("dist-build"), rust_flags, c_flags })
    }

    fn run(&self, command: &mut Command) -> Result<()> {
        command.args(["--release", "--locked", "--target-dir"]).arg(&self.folder);
        run(command.env("CARGO_ENCODED_RUSTFLAGS", self.rust_flags.join("\x1f")).env("CFLAGS", &self.c_flags))
    }
}

fn maturin(subcommand: &str, dist: &Path) -> Command {
    let mut command = Command::new("maturin");
    command.current_dir(root()).args([subcommand, "--out"]).arg(dist);
    command
}

/// The program with its licences and its manual.
fn archive(workspace: &Workspace, build: &Build, dist: &Path) -> Result<()> {
    build.run(cargo("build").args(["--package", CLI]))?;
    let name = format!("warpnear-{}-{ARCH}-{OS}", workspace.version_of(CLI)?);
    let (folder, program) = (dist.join(&name), format!("warpnear{EXE_SUFFIX}"));
    fs::create_dir_all(folder.join("docs"))?;
    fs::copy(build.folder.join("release").join(&program), folder.join(program))?;
    for entry in fs::read_dir(root())?.chain(fs::read_dir(root().join("docs"))?) {
        let path = entry?.path();
        let relative = path.strip_prefix(root())?;
        let is_licence = relative.to_string_lossy().starts_with("LICENSE-");
        if is_licence || relative.extension().is_some_and(|kind| kind == "md" || kind == "svg") {
            fs::copy(&path, folder.join(relative))?;
        }
    }
    fs::write(folder.join(THIRD_PARTY), licences::of_dependencies(CLI)?)?;
    run(Command::new("tar").current_dir(dist).args(["-czf", &format!("{name}.tar.gz"), &name]))?;
    Ok(fs::remove_dir_all(folder)?)
}

/// maturin gives it the oldest manylinux tag that its symbols allow, and refuses it if it links anything else.
fn wheel(build: &Build, dist: &Path) -> Result<()> {
    let notices = root().join(THIRD_PARTY);
    fs::write(&notices, licences::of_dependencies(PYTHON)?)?;
    let outcome =
        build.run(maturin("build", dist).args(["--auditwheel", "check", "--compatibility", "pypi"]));
    fs::remove_file(notices)?;
    outcome
}
