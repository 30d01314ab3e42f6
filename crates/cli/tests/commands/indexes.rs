//! The commands that make, change and search index files.

use std::fs;

use super::*;

impl Folder {
    fn info(&self, index: &str) -> Value {
        serde_json::from_str(&self.run(&format!("info {index} --json"), 0, &[])).unwrap()
    }

    /// The ids that a search prints.
    fn ids(&self, line: &str) -> Vec<i64> {
        let printed = self.run(line, 0, &[]);
        printed.lines().skip(1).map(|line| line.split(',').nth(2).unwrap().parse().unwrap()).collect()
    }
}

#[test]
fn each_kind_is_built_changed_and_searched() {
    for kind in ["flat", "ivf", "cagra"] {
        let folder = Folder::new();
        folder.write("ids.txt", "10\n11\n12\n13\n");
        folder.write("two.txt", "11\n99\n");
        folder.run(&format!("build base.csv -o a.index --ids ids.txt --kind {kind}"), 0, &["1 of 4 rows"]);
        let info = folder.info("a.index");
        assert!(
            info["rows"] == 3 && info["dim"] == 2 && info["metric"] == "l2" && info["kind"] == kind,
            "{info}"
        );
        assert_eq!(folder.ids("search a.index queries.csv -k 4")[..4], [11, 12, 10, -1]);
        assert_eq!(folder.ids("search a.index queries.csv -k 2 --allow two.txt"), [11, -1, 11, -1]);
        assert_eq!(folder.ids("search a.index queries.csv -k 4 --mapped")[..4], [11, 12, 10, -1]);

        assert!(folder.run("add a.index queries.csv", 0, &[]).contains("numbered from 14"));
        assert_eq!(folder.ids("search a.index queries.csv -k 1"), [14, 15]);
        folder.write("new.txt", "14\n15\n");
        assert!(folder.run("remove a.index new.txt", 0, &[]).contains("removed 2 rows"));
        assert!(
            folder.run("add a.index queries.csv --ids two.txt --replace", 0, &[]).contains("in place of 1")
        );
        assert_eq!(folder.ids("search a.index queries.csv -k 1"), [11, 99]);
        assert_eq!(folder.ids("search a.index queries.csv --radius 1"), [11, 99, 10, 12]);
        assert_eq!(folder.info("a.index")["rows"], 4);
    }
}

#[test]
fn originals_are_kept_smaller() {
    let folder = Folder::new();
    folder.run("build base.csv -o a.index --codec sq8 --originals --originals-codec f16", 0, &[]);
    assert_eq!(folder.info("a.index")["originals_codec"], "f16");
    assert_eq!(folder.ids("search a.index queries.csv -k 3 --mapped")[..3], [1, 2, 0]);
    folder.run("build base.csv -o a.index --kind cagra --originals --originals-codec f16", 2, &["for IVF"]);
}

#[test]
fn a_search_by_radius_writes_flat_files() {
    let folder = Folder::new();
    folder.run("build base.csv -o a.index", 0, &[]);
    assert_eq!(folder.ids("search a.index queries.csv --radius 1"), [1, 0, 2]);
    folder.run("search a.index queries.csv --radius 1 -o out", 0, &[]);
    let read = |name| warpnear_io::read_ids(folder.path(name)).unwrap();
    assert_eq!((read("out/offsets.npy"), read("out/ids.npy")), (vec![0, 1, 3], vec![1, 0, 2]));

    folder.run("search a.index queries.csv -k 1 -o out", 0, &[]);
    assert!(!folder.path("out/offsets.npy").exists());
    warpnear_io::write_npy_flat(folder.path("out/offsets.npy"), &[0i64, 500]).unwrap();
    folder.run("search a.index queries.csv -k 1 -o out", 0, &[]);
    assert_eq!(read("out/offsets.npy"), [0, 500]);
}

#[test]
fn refining_a_coarse_index_gives_exact_results() {
    let folder = Folder::new().with_set();
    folder.run("build base.npy -o a.index --codec pq2x4 --lists 5 --no-residual --metric l1", 0, &[]);
    let exact = folder.ids("exact base.npy queries.npy -k 3 --metric l1");
    assert_ne!(folder.ids("search a.index queries.npy -k 3 --probes 5"), exact);
    assert_eq!(
        folder.ids("search a.index queries.npy -k 3 --probes 5 --refine base.npy --oversample 100"),
        exact
    );
    folder.run("search a.index queries.npy -k 3 --refine queries.npy", 1, &["not the index's rows"]);
    let base = VectorFile::open(folder.path("base.npy")).unwrap();
    write_npy(folder.path("head.npy"), base.vectors().slice_rows(0..20).unwrap().downcast::<f32>().unwrap())
        .unwrap();
    folder.run("search a.index queries.npy -k 3 --refine head.npy", 1, &["head.npy: it has 20 rows"]);
}

#[test]
fn the_options_that_tune_prints_reach_the_recall() {
    let folder = Folder::new().with_set();
    let exact = folder.ids("exact base.npy queries.npy -k 10");
    for options in ["--codec sq4", "--kind cagra --degree 8"] {
        folder.run(&format!("build base.npy -o a.index {options}"), 0, &[]);
        let printed = folder.run("tune a.index base.npy queries.npy --recall 0.97 --plot a.svg", 0, &[]);
        let found =
            folder.ids(&format!("search a.index queries.npy -k 10 {}", printed.lines().last().unwrap()));
        let hits = |(found, exact): (&[i64], &[i64])| found.iter().filter(|id| exact.contains(id)).count();
        assert!(found.chunks(10).zip(exact.chunks(10)).map(hits).sum::<usize>() >= 194, "{printed}");
        let plot = fs::read_to_string(folder.path("a.svg")).unwrap();
        let speeds =
            plot.lines().filter(|line| line.contains(',') && line.replace(',', "").parse::<u64>().is_ok());
        assert!(
            plot.contains("Queries a second") && plot.matches("<circle").count() > 4 && speeds.count() >= 2
        );
    }
}

#[test]
fn a_search_names_a_recall_and_the_file_keeps_what_tune_found() {
    let folder = Folder::new().with_set();
    let exact = folder.ids("exact base.npy queries.npy -k 10");
    for (options, knob) in [("--codec pq1x4 --originals", "probes"), ("--kind cagra --degree 8", "width")] {
        folder.run(&format!("build base.npy -o a.index {options}"), 0, &[]);
        let found = folder.ids("search a.index queries.npy -k 10 --recall 0.99");
        let hits = |(found, exact): (&[i64], &[i64])| found.iter().filter(|id| exact.contains(id)).count();
        assert!(found.chunks(10).zip(exact.chunks(10)).map(hits).sum::<usize>() >= 194);
        folder.run(&format!("search a.index queries.npy -k 1 --recall 0.9 --{knob} 9"), 2, &["--recall"]);

        let point = &folder.info("a.index")["curve"][7];
        assert!(point["k"] == 10 && point["recall"] == 0.95 && point[knob].is_u64(), "{point}");
        assert!(folder.run("info a.index", 0, &[]).contains(&format!("{knob}@100")));
        folder.run("tune a.index queries.npy --recall 0.9 --no-save", 0, &[]);
        assert!(folder.info("a.index")["tuned_queries"].is_null());
        folder.run("tune a.index queries.npy --recall 0.9", 0, &[]);
        assert_eq!(folder.info("a.index")["tuned_queries"], 20);
    }
}

#[test]
fn a_graph_may_keep_its_rows_on_the_host() {
    let folder = Folder::new().with_set();
    folder.run("build base.npy -o a.index --kind cagra --degree 8 --originals", 0, &[]);
    assert_eq!(folder.info("a.index")["originals"], "host");
    let exact = folder.ids("exact base.npy queries.npy -k 3");
    assert_eq!(folder.ids("search a.index queries.npy -k 3 --width 500"), exact);
    folder.run("build base.npy -o b.index --kind flat --originals", 2, &["--originals"]);
}

#[test]
fn commands_that_change_one_file_at_once_lose_no_rows() {
    let folder = Folder::new().with_set();
    folder.run("build base.npy -o a.index", 0, &[]);
    let spawn =
        |_| folder.command("add a.index queries.npy").stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    for child in Vec::from_iter((0..8).map(spawn)) {
        assert!(child.unwrap().wait().unwrap().success());
    }
    assert_eq!(folder.info("a.index")["rows"], 2_003 + 8 * 20);
}

#[test]
fn a_command_that_fails_leaves_every_file_as_it_was() {
    let folder = Folder::new();
    folder.run("build base.csv -o a.index --codec f16", 0, &[]);
    let files = || ["a.index", "base.csv"].map(|name| fs::read(folder.path(name)).unwrap());
    let before = files();
    folder.write("huge.csv", "1,2\n1e9,0.5\n");
    folder.write("wide.csv", "1,2,3\n");
    folder.write("none.txt", "5\n-1\n");
    folder.run("add a.index huge.csv --columns all", 1, &["huge.csv", "row 1"]);
    folder.run("add a.index wide.csv", 1, &["wide.csv", "3 dimensions"]);
    folder.run("add a.index base.csv --ids none.txt", 1, &["none.txt", "2 ids for the 4 rows"]);
    folder.run("add a.index queries.csv --ids none.txt", 1, &["none.txt", "row 1 is -1"]);
    folder.write("series.csv", "0\n71\n72\n");
    folder.run("add a.index queries.csv --ids series.csv", 1, &["3 ids for the 2 rows", "header `0`"]);
    folder.run("add base.csv a.index", 1, &["a.index", "a warpnear index"]);
    folder.run("build base.csv -o a.index --lists 9", 1, &["9 lists", "4 finite"]);
    folder.run("build base.csv -o base.csv", 1, &["an input too"]);
    folder.run("export a.index -o a.index", 1, &["an input too"]);
    folder.run("search a.index queries.csv -k 1 --width 9", 1, &["has no width", "set probes"]);
    assert_eq!(files(), before);
}

#[test]
fn a_first_line_of_0_is_an_id_or_a_header_as_the_user_says() {
    let folder = Folder::new();
    folder.write("rows.csv", "x,y\n0,0\n3,4\n1,1\n");
    folder.write("series.csv", "0\n1\n2\n");
    folder.run("build rows.csv -o a.index --ids series.csv", 0, &[]);
    let search = "search a.index queries.csv -k 3 --allow series.csv";
    folder.run(search, 1, &["series.csv", "--header"]);
    assert_eq!(folder.ids(&format!("{search} --header no")), [1, 2, 0, 0, 2, 1]);
    assert_eq!(folder.ids(&format!("{search} --ids-header yes")), [1, 2, -1, 2, 1, -1]);
    folder.run("remove a.index series.csv", 1, &["series.csv", "--header"]);
    assert!(folder.run("remove a.index series.csv --header yes", 0, &[]).contains("removed 2 rows"));
    assert_eq!(folder.ids("search a.index queries.csv -k 1"), [0, 0]);

    folder.write("named.csv", "0\n7\n8\n9\n");
    folder.run(
        "build rows.csv -o a.index --ids named.csv --header yes",
        0,
        &["named.csv: took its first line"],
    );
    assert_eq!(folder.ids("search a.index queries.csv -k 1"), [8, 7]);
    folder.run("build rows.csv -o a.index --ids series.csv --header yes", 0, &[]);
    assert_eq!(folder.ids("search a.index queries.csv -k 1"), [1, 0]);
}

#[test]
fn options_that_contradict_each_other_are_bad_usage() {
    let folder = Folder::new();
    folder.run("build base.csv -o a.index --kind cagra --lists 2", 2, &["--lists"]);
    folder.run("build base.csv -o a.index --codec sq5", 2, &["sq5"]);
    folder.run("add a.index base.csv --replace", 2, &["--ids"]);
    folder.run("search a.index queries.csv", 2, &["--radius"]);
    folder.run("search a.index queries.csv -k 1 --radius 1", 2, &["--radius"]);
    folder.run("tune a.index base.csv queries.csv --recall 95", 2, &["at most 1"]);
}

#[test]
fn a_faiss_file_works_as_an_index_and_stays_one() {
    let folder = Folder::new().with_set();
    folder.run("build base.npy -o a.index --codec sq8 --lists 9", 0, &[]);
    folder.run("export a.index -o a.faiss --probes 2", 0, &[]);
    assert_eq!(
        folder.ids("search a.faiss queries.npy -k 5"),
        folder.ids("search a.index queries.npy -k 5 --probes 2")
    );
    folder.run("add a.faiss queries.npy", 0, &[]);
    let info = folder.info("a.faiss");
    assert!(info["format"] == "faiss" && info["rows"] == 2_023 && info["probes"] == 2, "{info}");
    folder.run("import a.faiss -o b.index", 0, &[]);
    assert_eq!(folder.ids("search b.index queries.npy -k 1"), Vec::from_iter(2_003..2_023));
}
