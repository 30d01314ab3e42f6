//! From rustc's assembly to the PTX that is committed.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

/// The most threads that a multiprocessor of every supported card holds. A bound that asks for more is ignored there.
const MOST_THREADS: u32 = 1_536;

/// Applies the launch bounds, and drops whatever is not code.
pub fn finish(assembly: &str) -> Result<String> {
    let bounds = launch_bounds(assembly)?;
    ensure!(!bounds.is_empty(), "it has no kernels; declare them with `kernels!`, under this module's name");
    let mut ptx = String::new();
    let mut pending_bounds = None;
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
            [".func" | ".global" | ".const", ..] => {
                bail!(
                    "it declares `{code}`; kernels are compiled apart, so they can share no function or table"
                )
            }
            ["{"] => ptx.extend(pending_bounds.take().map(String::as_str)),
            _ => {}
        }
        ptx += &words.join(" ").replace(", ", ",");
        ptx.push('\n');
    }
    Ok(ptx)
}

/// Each kernel's directives, from the comments that `kernels!` leaves.
fn launch_bounds(assembly: &str) -> Result<HashMap<&str, String>> {
    let mut bounds = HashMap::new();
    for line in assembly.lines() {
        if let ["//", "launch-bounds", kernel, threads, blocks] = Vec::from_iter(line.split_whitespace())[..]
        {
            ensure!(
                threads.parse::<u32>()? * blocks.parse::<u32>()? <= MOST_THREADS,
                "{kernel} asks for {blocks} blocks of {threads} threads, and a multiprocessor may hold only \
                 {MOST_THREADS} threads; lower its `blocks`"
            );
            bounds.insert(kernel, format!(".maxntid {threads},1,1\n.minnctapersm {blocks}\n"));
        }
    }
    Ok(bounds)
}

#[cfg(test)]
mod tests {
    use super::finish;

    const ASSEMBLY: &str = "// Generated\n.version 8.0\n\n\t// launch-bounds scan 128 4\n\
        .visible .entry scan(\n\t.param .b8 scan_param_0[8]\n)\n{\n\t// begin inline asm\n\
        \tmov.b64 \t%rd1, 0; // note\n\t{\n\t}\n}\n";

    #[test]
    fn bounds_are_applied_and_comments_dropped() {
        let expected = ".version 8.0\n.visible .entry scan(\n.param .b8 scan_param_0[8]\n)\n\
                        .maxntid 128,1,1\n.minnctapersm 4\n{\nmov.b64 %rd1,0;\n{\n}\n}\n";
        assert_eq!(finish(ASSEMBLY).unwrap(), expected);
    }

    #[test]
    fn a_bound_that_some_cards_cannot_meet_is_refused() {
        assert!(finish(&ASSEMBLY.replace("128 4", "128 12")).is_ok());
        let error = finish(&ASSEMBLY.replace("128 4", "128 13")).unwrap_err();
        assert!(error.to_string().contains("scan asks for 13 blocks of 128"));
    }

    #[test]
    fn a_table_in_global_memory_is_refused() {
        let error = finish(&format!(".global .b8 table[1];\n{ASSEMBLY}")).unwrap_err();
        assert!(error.to_string().contains("table[1]"));
    }

    #[test]
    fn a_module_without_kernels_is_refused() {
        assert!(finish(".version 8.0\n").unwrap_err().to_string().contains("no kernels"));
    }
}
