//! What an output may replace.

use std::fs;

use warpnear_io::write_npy_flat;

use super::*;

impl Folder {
    /// The command must fail for this cause, and leave the file as it was.
    #[track_caller]
    fn assert_spares(&self, line: &str, file: &str, cause: &str) {
        let before = fs::read(self.path(file)).unwrap();
        self.run(line, 1, &[cause, "would be lost"]);
        assert_eq!(fs::read(self.path(file)).unwrap(), before, "{line}");
    }
}

#[test]
fn no_output_replaces_an_input() {
    let folder = Folder::new();
    folder.run("build base.csv -o a.index", 0, &[]);
    write_npy_flat(folder.path("ids.npy"), &[1i64, 2]).unwrap();
    for out in [".", "new/..", folder.0.path().to_str().unwrap()] {
        let line = format!("search a.index queries.csv -k 1 --allow ids.npy -o {out}");
        folder.assert_spares(&line, "ids.npy", "an input too");
    }
    folder.run("exact base.csv queries.csv -k 2 -o out", 0, &[]);
    for line in [
        "refine base.csv queries.csv out/ids.npy -k 1 -o out",
        "graph out/distances.npy -k 1 -o out/",
        "exact base.csv out/ids.npy -k 1 -o ./out",
        "search a.index queries.csv -k 1 --refine out/distances.npy -o out",
    ] {
        folder.assert_spares(line, "out/ids.npy", "an input too");
    }
    folder.run("search a.index queries.csv --radius 1 -o out", 0, &[]);
    let line = "search a.index queries.csv -k 1 --allow out/offsets.npy -o out";
    folder.assert_spares(line, "out/offsets.npy", "an input too");
    folder.assert_spares("import a.index -o out/../a.index", "a.index", "an input too");
}

#[cfg(unix)]
#[test]
fn a_link_is_the_file_that_it_leads_to() {
    let folder = Folder::new();
    folder.run("build base.csv -o a.index", 0, &[]);
    std::os::unix::fs::symlink("a.index", folder.path("soft")).unwrap();
    fs::hard_link(folder.path("a.index"), folder.path("hard")).unwrap();
    for line in ["export a.index -o soft", "export soft -o a.index", "export a.index -o hard"] {
        folder.assert_spares(line, "a.index", "an input too");
    }
    std::os::unix::fs::symlink("base.csv", folder.path("distances.npy")).unwrap();
    folder.assert_spares("graph base.csv -k 1 -o .", "base.csv", "an input too");
    folder.assert_spares("graph queries.csv -k 1 -o .", "base.csv", "earlier search");
}

#[test]
fn no_output_replaces_a_file_of_another_kind() {
    let folder = Folder::new().with_set();
    folder.write("items.csv", "Item,x\na,1\n");
    folder.run("build base.csv -o a.index", 0, &[]);
    for file in ["queries.npy", "items.csv"] {
        for command in ["build base.csv", "export a.index", "import a.index"] {
            folder.assert_spares(&format!("{command} -o {file}"), file, "not an index");
        }
    }
    folder.write("notes", "keep me");
    folder.assert_spares(
        "tune a.index base.csv queries.csv --recall 0.5 --plot notes",
        "notes",
        "not an SVG",
    );
    for (file, wanted) in [("ids.npy", "-k 1"), ("distances.npy", "-k 1"), ("offsets.npy", "--radius 1")] {
        write_npy_flat(folder.path(file), &[5i64, 6]).unwrap();
        folder.assert_spares(&format!("search a.index queries.csv {wanted} -o ."), file, "earlier search");
        fs::remove_file(folder.path(file)).unwrap();
    }
}

#[test]
fn an_output_replaces_an_older_one_or_an_empty_file() {
    let folder = Folder::new();
    folder.write("a.index", "");
    for line in [
        "build base.csv -o a.index --kind cagra",
        "build base.csv -o a.index",
        "export a.index -o b.index",
        "export a.index -o b.index",
        "build base.csv -o b.index",
        "import a.index -o b.index",
        "tune a.index base.csv queries.csv --recall 0.5 -k 1 --plot a.svg",
        "tune a.index base.csv queries.csv --recall 0.5 -k 1 --plot a.svg",
        "graph base.csv -k 2 -o .",
        "search a.index queries.csv --radius -1 -o .",
        "search a.index queries.csv --radius 1 -o .",
        "exact base.csv queries.csv -k 1 -o .",
    ] {
        folder.run(line, 0, &[]);
    }
    assert_eq!(read_id_rows(folder.path("ids.npy")).unwrap().to_vec().unwrap(), [1, 0]);
}
