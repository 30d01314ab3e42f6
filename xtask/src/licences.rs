//! The licences of the crates that are linked into a program, which must go wherever it goes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::workspace::{cargo, output};

/// Every crate of others that `package` links, with its licence, and then each distinct text.
pub fn of_dependencies(package: &str) -> Result<String> {
    let mut tree = cargo("tree");
    tree.args(["--locked", "--package", package, "--edges", "normal,no-proc-macro", "--prefix", "none"]);
    let tree = output(&mut tree)?;
    let linked = BTreeSet::from_iter(tree.lines().map(|line| line.trim_end_matches(" (*)")));
    let metadata =
        output(cargo("metadata").args(["--locked", "--format-version=1", "--filter-platform=host-tuple"]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut notices = String::from(
        "warpnear is built with Rust's standard library (MIT OR Apache-2.0) and these crates.\n\n",
    );
    let mut texts = BTreeMap::<String, BTreeSet<String>>::new();
    for dependency in metadata["packages"].as_array().into_iter().flatten() {
        let field =
            |name| dependency[name].as_str().with_context(|| format!("{} has no {name}", dependency["id"]));
        // The workspace's own crates are listed with their folders, and so do not match.
        let name = format!("{} v{}", field("name")?, field("version")?);
        if !linked.contains(&*name) {
            continue;
        }
        writeln!(notices, "{name}: {}", field("license")?)?;
        for file in
            licence_files(Path::new(field("manifest_path")?).parent().context("a manifest has a folder")?)?
        {
            texts.entry(fs::read_to_string(file)?.trim().into()).or_default().insert(name.clone());
        }
    }
    for (text, names) in texts {
        write!(notices, "\n{}\n{}\n\n{text}\n", "=".repeat(80), Vec::from_iter(names).join(", "))?;
    }
    Ok(notices)
}

/// Those of bundled C libraries are in folders below.
fn licence_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.file_type()?.is_dir() {
            files.extend(licence_files(&entry.path())?);
        } else if ["LICEN", "COPYRIGHT", "NOTICE"].iter().any(|start| name.starts_with(start)) {
            files.push(entry.path());
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::of_dependencies;

    #[test]
    fn linked_crates_are_listed_with_their_texts() {
        let notices = of_dependencies("warpnear-core").unwrap();
        let listed = |name: &str| notices.lines().find(|line| line.starts_with(&format!("{name} v")));
        assert!(listed("libloading").unwrap().ends_with(": ISC"));
        assert!(notices.contains("Permission to use, copy, modify, and/or distribute"));
        assert_eq!(["warpnear-kernels", "thiserror-impl", "tempfile", "cust"].map(listed), [None; 4]);
    }
}
