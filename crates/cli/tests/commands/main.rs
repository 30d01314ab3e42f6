//! The program as scripts see it: its output, its files and its exit status.

mod collections;
mod data_sets;
mod hamming;
mod indexes;
mod outputs;
mod rabitq;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use tempfile::TempDir;
use warpnear_io::{VectorFile, read_id_rows, write_npy};
use warpnear_tensor::MatrixView;

/// A folder with four rows in base.csv and two in queries.csv.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("base.csv", "id,x,y\n10,0,0\n11,3,4\n12,1,1\n13,nan,2\n");
        folder.write("queries.csv", "3,3\n0,1\n");
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        // A bundle's tests run where the program that cargo built is not.
        let program =
            std::env::var_os("WARPNEAR_PROGRAM").unwrap_or_else(|| env!("CARGO_BIN_EXE_warpnear").into());
        let mut command = Command::new(program);
        command.args(line.split(' ')).current_dir(self.0.path());
        command
    }

    /// Checks the exit status and what standard error says, and returns standard output.
    #[track_caller]
    fn run(&self, line: &str, status: i32, said: &[&str]) -> String {
        let output = self.command(line).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {errors}");
        assert!(said.iter().all(|piece| errors.contains(piece)), "{said:?} are not all in: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Writes a benchmark set without answers.
    fn with_set(self) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for (name, rows) in [("base.npy", 2_003), ("queries.npy", 20)] {
            let values: Vec<f32> = (0..rows * 4).map(|_| random.random()).collect();
            write_npy(self.path(name), MatrixView::from_slice(&values, [rows, 4]).unwrap()).unwrap();
        }
        self
    }
}

#[test]
fn exact_prints_csv_and_says_what_it_left_out() {
    let said = ["note: base.csv: left out column 1 (\"id\")", "warning: base.csv: 1 of 4 rows", "row 3"];
    let printed = Folder::new().run("exact base.csv queries.csv -k 4", 0, &said);
    let rows = "0,0,1,1\n0,1,2,8\n0,2,0,18\n0,3,-1,inf\n1,0,0,1\n1,1,2,1\n1,2,1,18\n1,3,-1,inf\n";
    assert_eq!(printed, format!("query,rank,id,distance\n{rows}"));
}

#[test]
fn devices_lists_the_cpu_last_and_says_why_another_cannot_be_used() {
    let folder = Folder::new();
    assert!(folder.run("devices", 0, &[]).ends_with("cpu     CPU, ready\n"));
    let listed: Value = serde_json::from_str(&folder.run("devices --json", 0, &[])).unwrap();
    for device in listed.as_array().unwrap() {
        let line = format!("exact base.csv queries.csv -k 1 --device {}", device["name"].as_str().unwrap());
        let obstacle = Vec::from_iter(device["obstacle"].as_str());
        folder.run(&line, obstacle.len() as i32, &obstacle);
    }
}

#[test]
fn an_output_that_is_not_named_like_a_folder_is_no_surprise() {
    let folder = Folder::new();
    assert!(folder.run("exact base.csv queries.csv -k 1 -o -", 0, &[]).starts_with("query,rank"));
    assert!(!folder.path("-").exists());
    folder.run("exact base.csv queries.csv -k 1 -o found.csv", 0, &["found.csv: this will be a folder"]);
}

#[test]
fn graph_lists_each_rows_nearest_others() {
    let folder = Folder::new();
    let printed = folder.run("graph base.csv -k 1", 0, &["warning: base.csv: 1 of 4 rows"]);
    assert_eq!(printed, "query,rank,id,distance\n0,0,2,2\n1,0,2,13\n2,0,0,2\n3,0,-1,inf\n");
    folder.run("graph base.csv -k 2 --include-self -o graph", 0, &[]);
    assert_eq!(
        read_id_rows(folder.path("graph/ids.npy")).unwrap().to_vec().unwrap(),
        [0, 2, 1, 2, 2, 0, -1, -1]
    );
    folder.run("graph base.csv -k 1 --recall 5", 2, &["--recall"]);
}

#[test]
fn refine_takes_the_ids_that_exact_saves() {
    let folder = Folder::new();
    assert_eq!(folder.run("exact base.csv queries.csv -k 2 --metric ip -o rough --seed 3", 0, &[]), "");
    assert_eq!(read_id_rows(folder.path("rough/ids.npy")).unwrap().to_vec().unwrap(), [1, 2, 1, 2]);
    folder.run("refine base.csv queries.csv rough/ids.npy -k 1 --metric l1 -o fine --device cpu", 0, &[]);
    assert_eq!(read_id_rows(folder.path("fine/ids.npy")).unwrap().to_vec().unwrap(), [1, 2]);
    let distances = VectorFile::open(folder.path("fine/distances.npy")).unwrap();
    assert_eq!(distances.vectors().downcast::<f32>().unwrap().to_vec().unwrap(), [1.0, 1.0]);
}

#[test]
fn wide_numbers_keep_their_differences_or_are_refused() {
    let folder = Folder::new();
    folder.write(
        "times.csv",
        &String::from_iter((0..20).map(|second| format!("{}\n", 1_700_000_000 + second))),
    );
    folder.write("late.csv", "1700000007.25\n");
    let nearest = "query,rank,id,distance\n0,0,7,0.25\n0,1,8,0.75\n";
    assert_eq!(folder.run("exact times.csv late.csv -k 2 --metric l1", 0, &[]), nearest);
    folder.write("candidates.csv", "8,12,7\n");
    assert_eq!(
        folder.run("refine times.csv late.csv candidates.csv -k 2 --metric euclidean", 0, &[]),
        nearest
    );
    assert!(folder.run("graph times.csv -k 1", 0, &[]).ends_with("\n19,0,18,1\n"));

    folder.run("build times.csv -o a.index", 1, &["times.csv", "float32", "subtract", "--round"]);
    folder.run("build times.csv -o a.index --round", 0, &[]);
    folder.run("add a.index times.csv", 1, &["float32"]);
    folder.run("search a.index times.csv -k 1", 0, &[]);

    // Each part is clear by itself.
    for (rows, step, status) in [(1, 1, 1), (500, 1, 1), (1, 200_001, 0), (500, 200_001, 0)] {
        for part in 0..4 {
            let times =
                (0..rows).map(|row| format!("{}\n", 1_700_000_001i64 + 1_000_003 * row + step * part));
            folder.write(&format!("part-{part}.csv"), &String::from_iter(times));
        }
        let words: &[&str] = if status == 0 { &[] } else { &["part-1.csv", "those before", "--round"] };
        folder.run("build part-0.csv part-1.csv part-2.csv part-3.csv -o b.index --kind flat", status, words);
    }
}

#[test]
fn bad_input_gives_status_1_and_names_the_file() {
    let folder = Folder::new();
    folder.write("wide.csv", "1,2,3\n");
    folder.write("candidates.csv", "0,2\n1,4\n");
    folder.run("exact missing.npy queries.csv -k 1", 1, &["error: missing.npy"]);
    folder.run("exact base.csv wide.csv -k 1", 1, &["wide.csv", "3 dimensions", "base.csv have 2"]);
    folder.run("exact base.csv wide.csv -k 1 --columns all", 0, &[]);
    folder.run("exact base.csv queries.csv -k 1 -o wide.csv", 1, &["wide.csv", "a folder"]);
    folder.run("exact base.csv queries.csv -k 1 --device cuda:999", 1, &["cannot use CUDA"]);
    folder.run("refine base.csv queries.csv wide.csv -k 1", 1, &["wide.csv", "1 rows for 2 queries"]);
    folder.run(
        "refine base.csv queries.csv candidates.csv -k 1",
        1,
        &["candidates.csv", "candidate 4 of query 1"],
    );
}

#[test]
fn bad_usage_gives_status_2() {
    let folder = Folder::new();
    folder.run("exact base.csv queries.csv", 2, &["-k"]);
    folder.run("exact base.csv queries.csv -k 0", 2, &["-k"]);
    folder.run("exact base.csv queries.csv -k 1 --metric l3", 2, &["cosine"]);
    folder.run("exact base.csv queries.csv -k 1 --device gpu", 2, &["cuda:N"]);
    folder.run("demo base.csv", 2, &["QUERIES"]);
    folder.run("bench . nothing", 2, &["ivf-flat"]);
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let folder = Folder::new().with_set();
    let mut command = folder.command("exact base.npy queries.npy -k 2000");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn the_demo_runs_on_the_users_files() {
    let folder = Folder::new().with_set();
    let printed = folder.run("demo base.npy queries.npy", 0, &[]);
    let searched = printed.lines().find(|line| line.starts_with("Search, probing 32"));
    assert!(
        printed.contains("2,003 × 4 f32") && searched.is_some_and(|line| line.ends_with("1.0000")),
        "{printed}"
    );
    folder.run("demo base.csv queries.csv", 0, &["1 of 4 rows"]);
}

#[test]
fn bench_prints_json_lines_and_outlives_a_failed_job() {
    let said = ["refine failed", "candidates.npy"];
    let printed = Folder::new().with_set().run("bench . refine exact ivf-flat -k 3 --efforts 1,64", 1, &said);
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let jobs: Vec<&str> = lines.iter().map(|line| line["job"].as_str().unwrap()).collect();
    let ivf = ["train", "append 1000 rows", "train + append all", "append all", "search", "search"];
    assert_eq!(jobs[0], "exact search");
    assert_eq!(jobs[1..], ivf.map(|step| format!("ivf-flat {step}")));
    assert!(lines.iter().all(|line| line["peer"] == "warpnear" && line["k"] == 3 && line["ms"].is_f64()));
    assert!(lines[5]["recall"].as_f64().unwrap() < 1.0 && lines[6]["recall"] == 1.0, "{printed}");
}
