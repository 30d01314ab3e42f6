//! Rows from many files, and ids from their tables.

use super::*;

impl Folder {
    /// 900 rows in all.npy, and the same as twelve parts in parts/, most of them in a subfolder.
    fn with_parts(self) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut values: Vec<f32> = (0..900 * 2).map(|_| random.random()).collect();
        values[2 * 800] = f32::NAN;
        write_npy(self.path("all.npy"), MatrixView::from_slice(&values, [900, 2]).unwrap()).unwrap();
        std::fs::create_dir_all(self.path("parts/more")).unwrap();
        for (number, part) in values.chunks(75 * 2).enumerate() {
            let name =
                if number == 0 { "parts/first.npy".into() } else { format!("parts/more/part-{number}.npy") };
            write_npy(self.path(&name), MatrixView::from_slice(part, [75, 2]).unwrap()).unwrap();
        }
        ["parts/_SUCCESS", "parts/.first.npy", "parts/README.md"]
            .iter()
            .for_each(|name| self.write(name, ""));
        self
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }
}

#[test]
fn a_folder_gives_the_index_that_its_rows_give_in_one_file() {
    let folder = Folder::new().with_parts();
    folder.write("ids.txt", &String::from_iter((0..900).map(|row| format!("{}\n", 7 * row + 3))));
    for options in ["--kind flat", "--kind cagra --ids ids.txt", "--lists 7", "--codec sq8 --ids ids.txt"] {
        folder.run(&format!("build all.npy -o one.index {options}"), 0, &[]);
        let said = ["part-10.npy: 1 of 75 rows", "row 50"];
        let printed = folder.run(&format!("build parts -o parts/many.index {options}"), 0, &said);
        assert!(printed.starts_with("indexed 899 rows"), "{printed}");
        let found = |index| folder.run(&format!("search {index} all.npy -k 3 --recall 1"), 0, &[]);
        assert!(found("one.index") == found("parts/many.index"), "{options}");
        assert!(!options.contains("--kind") || folder.bytes("one.index") == folder.bytes("parts/many.index"));
    }
    folder.run("build parts/first.npy -o a.index --kind flat", 0, &[]);
    folder.run("add a.index parts/more", 0, &[]);
    folder.run("build parts -o b.index --kind flat", 0, &["left out parts/README.md and 1 more"]);
    assert!(folder.bytes("a.index") == folder.bytes("b.index"));
}

#[test]
fn training_samples_every_file() {
    let (folder, mut random) = (Folder::new(), ChaCha8Rng::seed_from_u64(1));
    // More rows than training takes, and each file far from the others.
    for file in 0..4 {
        let values: Vec<f32> = (0..40_000).map(|_| 100.0 * file as f32 + random.random::<f32>()).collect();
        let rows = MatrixView::from_slice(&values, [40_000, 1]).unwrap();
        write_npy(folder.path(&format!("{file}.npy")), rows).unwrap();
    }
    let load = |options: &str| {
        folder.run(&format!("build 0.npy 1.npy 2.npy 3.npy -o a.index{options}"), 0, &[]);
        warpnear::ivf::Index::load(&warpnear::Device::cpu(), folder.path("a.index")).unwrap()
    };
    let centroids = load(" --lists 40").centroids().to_vec().unwrap();
    for file in 0..4 {
        assert!(centroids.iter().filter(|&&centroid| (centroid / 100.0) as usize == file).count() >= 5);
    }
    let index = load("");
    assert_eq!((index.len(), index.lists()), (160_000, 400));
}

#[test]
fn tables_that_share_only_some_columns_are_refused() {
    let folder = Folder::new();
    folder.write("first.csv", "x,y\n0.5,1.5\n");
    folder.write("second.csv", "y,z\n8.5,9.5\n");
    folder.run(
        "build first.csv second.csv -o a.index --kind flat",
        1,
        &["second.csv", "(\"z\")", "--columns all"],
    );
    folder.run("build first.csv second.csv -o a.index --kind flat --columns all", 0, &[]);
}

#[test]
fn tables_give_their_ids_whatever_the_order_of_their_columns() {
    let folder = Folder::new();
    folder.write("more.csv", "y,id,x\n9,21,0\n");
    folder.write("none.csv", "id,x,y\n");
    folder.write("asked.csv", "y,x\n8,0\n4,3\n");
    let nearest = "query,rank,id,distance\n0,0,11,25\n1,0,11,0\n";
    assert_eq!(folder.run("exact base.csv asked.csv -k 1 --id-column id", 0, &[]), nearest);

    folder.write("asked.csv", "0,8\n3,4\n");
    let found = |options: &str| folder.run(&format!("search a.index asked.csv -k 1{options}"), 0, &[]);
    for kind in ["flat", "ivf", "cagra"] {
        folder.run(
            &format!("build none.csv base.csv more.csv -o a.index --id-column id --kind {kind}"),
            0,
            &[],
        );
        assert_eq!(found(""), "query,rank,id,distance\n0,0,21,1\n1,0,11,0\n");
    }
    assert!(found(" --allow more.csv").ends_with("1,0,21,34\n"));
    folder.write("new.csv", "doc,x,y\n21,3,3.5\n");
    assert!(folder.run("add a.index new.csv --id-column doc --replace", 0, &[]).contains("in place of 1"));
    folder.run("remove a.index new.csv", 1, &["new.csv", "--id-column"]);
    assert!(folder.run("remove a.index new.csv --id-column doc", 0, &[]).starts_with("removed 1 rows"));
    folder.run("build asked.csv -o a.index --ids queries.csv --id-column 2 --kind flat", 0, &[]);
    assert_eq!(found(""), "query,rank,id,distance\n0,0,3,0\n1,0,1,0\n");
}

#[test]
fn files_of_several_types_make_an_index_of_f32() {
    let folder = Folder::new();
    write_npy(folder.path("bytes.npy"), MatrixView::from_slice(&[0u8, 2], [1, 2]).unwrap()).unwrap();
    folder.write("halves.csv", "3.5,3.5\n");
    for kind in ["flat", "ivf", "cagra"] {
        folder.run(&format!("build bytes.npy halves.csv -o a.index --kind {kind}"), 0, &[]);
        let found = folder.run("search a.index queries.csv -k 1", 0, &[]);
        assert_eq!(found, "query,rank,id,distance\n0,0,1,0.5\n1,0,0,1\n");
    }
}

#[cfg(unix)]
#[test]
fn a_pipe_is_read_once() {
    use std::io::Write;
    let folder = Folder::new();
    let mut command = folder.command("build queries.csv /dev/stdin -o a.index");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"5,5\n").unwrap();
    assert!(child.wait_with_output().unwrap().stdout.starts_with(b"indexed 3 rows"));
}

#[test]
fn a_file_that_does_not_fit_the_others_is_named() {
    let folder = Folder::new().with_parts();
    folder.write("wide.csv", "1,2,3\n");
    folder.write("unknown.csv", "id,x,y\n-1,1,1\n");
    folder.write("ids.txt", "5\n6\n");
    folder.run("build base.csv wide.csv -o a.index", 1, &["wide.csv", "3 dimensions", "base.csv have 2"]);
    folder.run(
        "build base.csv queries.csv -o a.index --id-column id",
        1,
        &["queries.csv", "no column \"id\""],
    );
    folder.run("build base.csv unknown.csv -o a.index --id-column id", 1, &["unknown.csv", "row 0 is -1"]);
    folder.run("build parts -o a.index --ids ids.txt", 1, &["2 ids for the 900 rows of 12 files"]);
    folder.run("build parts -o parts/first.npy", 1, &["would be lost"]);
    folder.write("parts/titles.csv", "a\n");
    folder.run("build parts -o a.index", 1, &["two formats", "titles.csv"]);
    std::fs::create_dir(folder.path("empty")).unwrap();
    folder.run("build empty -o a.index", 1, &["empty", "no files"]);
    assert!(!folder.path("a.index").exists());
}

#[test]
fn wide_rows_are_checked_against_those_of_earlier_commands() {
    let folder = Folder::new();
    (1..3).for_each(|second| folder.write(&format!("{second}.csv"), &format!("170000000{second}.5\n")));
    for kind in ["flat", "ivf", "cagra"] {
        folder.run(&format!("build 1.csv -o a.index --kind {kind}"), 0, &[]);
        folder.run("add a.index 1.csv", 0, &[]);
        folder.run("add a.index 2.csv", 1, &["2.csv", "those before them", "--round"]);
        folder.run("add a.index 2.csv --round", 0, &[]);
    }
}

#[test]
fn a_wide_row_is_remembered_until_it_goes_itself() {
    let folder = Folder::new();
    (1..3).for_each(|second| folder.write(&format!("{second}.csv"), &format!("170000000{second}.5\n")));
    (0..4).for_each(|id| folder.write(&format!("{id}.txt"), &format!("{id}\n")));
    folder.write("small.csv", "1\n2\n3\n");
    folder.run("build small.csv 1.csv -o a.index --kind flat", 0, &[]);
    folder.run("remove a.index 0.txt --header no", 0, &[]);
    folder.run("add a.index 1.txt --ids 2.txt --replace", 0, &[]);
    folder.run("export a.index -o a.faiss", 0, &[]);
    for file in ["a.index", "a.faiss"] {
        folder.run(&format!("add {file} 2.csv"), 1, &["2.csv", "those before them", "--round"]);
        folder.run(&format!("remove {file} 3.txt"), 0, &[]);
        folder.run(&format!("add {file} 2.csv"), 0, &[]);
    }
}

#[test]
fn wide_rows_are_checked_against_a_faiss_file_of_any_size() {
    let folder = Folder::new();
    (1..3).for_each(|second| folder.write(&format!("{second}.csv"), &format!("170000000{second}.5\n")));
    folder.write("small.csv", &String::from_iter((0..100).map(|row| format!("{row}.1\n"))));
    folder.write("own.csv", "id,second\n100,1700000002.5\n");
    for kind in ["flat", "ivf"] {
        folder.run(&format!("build small.csv -o a.index --kind {kind}"), 0, &[]);
        folder.run("export a.index -o a.faiss", 0, &[]);
        folder.run("add a.faiss 1.csv", 0, &[]);
        folder.run("add a.faiss 2.csv", 1, &["2.csv", "those before them", "--round"]);
        folder.run("add a.faiss own.csv --id-column id --replace", 0, &[]);
        folder.run("add a.faiss 1.csv --round", 0, &[]);
    }
}

#[test]
fn a_second_row_that_rounds_to_one_of_a_faiss_file_is_no_copy() {
    let folder = Folder::new();
    folder.write("days.csv", &String::from_iter((1700..1800).map(|day| format!("{day}000000.0\n"))));
    (1..3).for_each(|second| folder.write(&format!("{second}.csv"), &format!("170000000{second}.5\n")));
    folder.run("build days.csv -o a.index --kind flat", 0, &[]);
    folder.run("export a.index -o a.faiss", 0, &[]);
    folder.run("add a.faiss 1.csv", 0, &[]);
    folder.run("add a.faiss 2.csv", 1, &["2.csv", "those before them", "--round"]);
    folder.run("add a.faiss 2.csv --round", 0, &[]);
}
