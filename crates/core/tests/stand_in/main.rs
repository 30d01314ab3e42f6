//! Drivers and cards that no test machine has. Each case runs in a process of its own, which finds a stand-in
//! where it looks for the NVIDIA driver.

#![cfg(target_os = "linux")]

mod choice;
mod memory;

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, thread};

use libloading::Library;

const LIBRARY: &str = "libcuda.so.1";

/// The stand-in's file; `None` on a machine that has only the built tests.
static DRIVER: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["-", "--edition=2024", "--crate-type=cdylib", "-Cstrip=symbols", "-o"]);
    let mut rustc = rustc.arg(folder.path().join(LIBRARY)).stdin(Stdio::piped()).spawn().ok()?;
    rustc.stdin.take().unwrap().write_all(include_bytes!("driver.rs")).unwrap();
    assert!(rustc.wait().unwrap().success());
    Some(fs::read(folder.path().join(LIBRARY)).unwrap())
});

/// Runs `body` in a new process, and requires a warning with each of the `warned` words there, or none if there
/// are none.
///
/// The words of `setup` are for the stand-in, but `lacks=NAME` takes a function out of it, and a word in capitals
/// is a variable.
#[track_caller]
fn with_driver(setup: &str, warned: &[&str], body: impl FnOnce()) {
    if let Ok(own) = env::var("STAND_IN") {
        return if own == setup {
            body()
        };
    }
    let Some(mut driver) = DRIVER.clone() else { return eprintln!("skipped: there is no rustc") };
    let mut child = Command::new(env::current_exe().unwrap());
    child.env_remove("WARPNEAR_SM80_KIB").env_remove("WARPNEAR_NO_POOLS");
    for (name, value) in setup.split(' ').filter_map(|word| word.split_once('=')) {
        if name.starts_with("WARPNEAR") {
            child.env(name, value);
        }
        while name == "lacks"
            && let Some(at) = driver.windows(value.len()).position(|text| text == value.as_bytes())
        {
            driver[at] = b'_';
        }
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(LIBRARY), driver).unwrap();
    child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let output = child.env("STAND_IN", setup).env("LD_LIBRARY_PATH", folder.path()).output().unwrap();
    let (report, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && report.contains("1 passed"), "with {setup}: {report}{errors}");
    let warnings = Vec::from_iter(errors.lines().filter(|line| line.starts_with("warning: ")));
    assert_eq!(warnings.len(), usize::from(!warned.is_empty()), "with {setup}: {errors}");
    assert!(warned.iter().all(|word| errors.contains(word)), "with {setup}: {errors}");
}

/// Calls a function of the stand-in, as another library in the process would.
fn call(function: &str, argument: usize) -> usize {
    // SAFETY: this is the stand-in.
    static LOADED: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new(LIBRARY) }.unwrap());
    // SAFETY: callers name only functions that take one integer or nothing.
    unsafe { LOADED.get::<extern "C" fn(usize) -> u32>(function) }.unwrap()(argument) as usize
}

/// One of the stand-in's counts.
fn count(name: &str) -> usize {
    call(name, 0)
}
