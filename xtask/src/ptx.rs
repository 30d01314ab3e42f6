//! From rustc's assembly to the PTX that is committed.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

/// Applies the launch bounds, and drops whatever is not code or differs between checkouts.
pub fn finish(assembly: &str) -> Result<String> {
    let bounds = launch_bounds(assembly);
    ensure!(!bounds.is_empty(), "it has no kernels; declare them with `kernels!`, under this module's name");
    let mut ptx = String::new();
    let mut pending_bounds = None;
    let mut symbols = Vec::new();
    for line in assembly.lines() {
        let code = line.split("//").next().unwrap_or_default();
        let words: Vec<&str> = code.split_whitespace().collect();
        match words.as_slice() {
            [] | [".file" | ".loc", ..] => continue,
            [".visible", ".entry", declaration] => {
                let kernel = declaration.trim_end_matches(['(', ')']);
                let found = bounds.get(kernel).with_context(|| format!("{kernel} has no launch bounds"))?;
                pending_bounds = Some(found);
            }
            ["{"] => ptx.extend(pending_bounds.take().map(String::as_str)),
            _ => {}
        }
        ptx += &rename_hashed_symbols(&words.join(" ").replace(", ", ","), &mut symbols);
        ptx.push('\n');
    }
    Ok(ptx)
}

/// Each kernel's directives, from the comments that `kernels!` leaves.
fn launch_bounds(assembly: &str) -> HashMap<&str, String> {
    let directives = |line| match str::split_whitespace(line).collect::<Vec<_>>()[..] {
        ["//", "launch-bounds", kernel, threads, blocks] => {
            Some((kernel, format!(".maxntid {threads},1,1\n.minnctapersm {blocks}\n")))
        }
        _ => None,
    };
    assembly.lines().filter_map(directives).collect()
}

/// Numbers the functions and constants whose names hold a crate's hash, in the order that they appear.
fn rename_hashed_symbols(line: &str, symbols: &mut Vec<String>) -> String {
    let is_separator = |letter: char| !(letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$'));
    let mut renamed = String::new();
    for piece in line.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        if !["_ZN", "_R", "anon_", "alloc_", "switch_$_table"].iter().any(|prefix| word.starts_with(prefix)) {
            renamed += piece;
            continue;
        }
        let number = symbols.iter().position(|known| known == word).unwrap_or_else(|| {
            symbols.push(word.into());
            symbols.len() - 1
        });
        renamed += &format!("$symbol{number}{}", &piece[word.len()..]);
    }
    renamed
}

#[cfg(test)]
mod tests {
    use super::finish;

    fn assembly(hash: &str) -> String {
        format!(
            "// Generated\n.version 8.0\n\n\t// launch-bounds scan 128 4\n.global .b8 anon_$_{hash}_$_0[1];\n\
             .visible .entry scan(\n\t.param .b8 scan_param_0[8]\n)\n{{\n\t// begin inline asm\n\
             \tmov.b64 \t%rd1, anon_$_{hash}_$_0; // note\n\t{{\n\t}}\n}}\n"
        )
    }

    #[test]
    fn bounds_are_applied_and_comments_and_hashes_dropped() {
        let expected = ".version 8.0\n.global .b8 $symbol0[1];\n.visible .entry scan(\n\
                        .param .b8 scan_param_0[8]\n)\n.maxntid 128,1,1\n.minnctapersm 4\n{\n\
                        mov.b64 %rd1,$symbol0;\n{\n}\n}\n";
        assert_eq!(finish(&assembly("12ab")).unwrap(), expected);
        assert_eq!(finish(&assembly("ff00")).unwrap(), expected);
    }

    #[test]
    fn a_module_without_kernels_is_refused() {
        assert!(finish(".version 8.0\n").unwrap_err().to_string().contains("no kernels"));
    }
}
