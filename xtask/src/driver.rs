//! Linking with the NVIDIA driver where there is no CUDA toolkit.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::workspace::Workspace;

const LIBRARY: &str = "libcuda.so.1";

/// Turns on the `cuda` feature of a cargo command if there is a driver, and says whether there is.
pub fn use_if_present(cargo: &mut Command) -> Result<bool> {
    let driver = installed();
    match &driver {
        Some(driver) => link(cargo, Some(driver))?,
        None => eprintln!("There is no NVIDIA driver ({LIBRARY}), so this build is for the CPU."),
    }
    Ok(driver.is_some())
}

/// Turns on the `cuda` feature for programs that will run elsewhere. A stub of the driver will do.
pub fn use_any(cargo: &mut Command) -> Result<()> {
    let stub =
        env::var_os("WARPNEAR_TOOLCHAIN").map(|prefix| Path::new(&prefix).join("lib/stubs/libcuda.so"));
    link(cargo, installed().or(stub.filter(|stub| stub.exists())).as_deref())
}

/// Without a library, cust looks for a toolkit in the usual places.
fn link(cargo: &mut Command, library: Option<&Path>) -> Result<()> {
    cargo.args(["--features", "cuda"]);
    let Some(library) = library.filter(|_| env::var_os("CUDA_LIBRARY_PATH").is_none()) else { return Ok(()) };
    let toolkit = Workspace::read()?.target_directory().join("cuda");
    let stubs = toolkit.join("lib64/stubs");
    fs::create_dir_all(&stubs)?;
    // A linker script of one line stands for the library.
    fs::write(stubs.join("libcuda.so"), format!("INPUT(\"{}\")\n", std::path::absolute(library)?.display()))?;
    cargo.env("CUDA_LIBRARY_PATH", toolkit);
    Ok(())
}

/// The driver's library, from the places where the dynamic loader looks.
fn installed() -> Option<PathBuf> {
    let folders = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let cache =
        ["ldconfig", "/sbin/ldconfig"].iter().find_map(|name| Command::new(name).arg("-p").output().ok());
    let cache = cache.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    env::split_paths(&folders)
        .map(|folder| folder.join(LIBRARY))
        .chain(cached(&cache))
        .find(|path| path.exists())
}

/// The 64-bit driver in the output of `ldconfig -p`.
fn cached(cache: &str) -> Option<PathBuf> {
    let mut libraries = cache.lines().filter_map(|line| line.trim().split_once(" => "));
    libraries.find(|(name, _)| name.starts_with(LIBRARY) && name.contains("64")).map(|(_, path)| path.into())
}

#[cfg(test)]
mod tests {
    use super::cached;

    #[test]
    fn the_64_bit_driver_is_chosen() {
        let cache = "\tlibcudart.so.12 (libc6,x86-64) => /lib/libcudart.so.12\n\
                     \tlibcuda.so.1 (libc6) => /lib32/libcuda.so.1\n\
                     \tlibcuda.so.1 (libc6,x86-64) => /lib/libcuda.so.1\n";
        assert_eq!(cached(cache), Some("/lib/libcuda.so.1".into()));
        assert_eq!(cached("\tlibc.so.6 (libc6,x86-64) => /lib/libc.so.6\n"), None);
    }
}
