//! Files of packed bits.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use warpnear_io::write_npy;
use warpnear_tensor::MatrixView;

use crate::Folder;

fn write_bits(folder: &Folder, name: &str, bytes: &[u8], dim: usize) {
    write_npy(folder.path(name), MatrixView::from_slice(bytes, [bytes.len() / dim, dim]).unwrap()).unwrap();
}

#[test]
fn each_command_counts_the_bits_that_differ() {
    let folder = Folder::new();
    // As numbers, the second row would be the nearest.
    write_bits(&folder, "bits.npy", &[0, 0, 127, 0, 128, 3], 2);
    write_bits(&folder, "query.npy", &[128, 0], 2);
    let due = "query,rank,id,distance\n0,0,0,1\n0,1,2,2\n0,2,1,8\n";
    assert_eq!(folder.run("exact bits.npy query.npy -k 3 --metric hamming", 0, &[]), due);
    for kind in ["flat", "cagra"] {
        folder.run(&format!("build bits.npy -o {kind}.index --kind {kind} --metric hamming"), 0, &[]);
        assert_eq!(folder.run(&format!("search {kind}.index query.npy -k 3"), 0, &[]), due);
        folder.run(&format!("search {kind}.index queries.csv -k 3"), 1, &["queries are f32", "pack them"]);
    }
    let graph = folder.run("graph bits.npy -k 1 --metric hamming", 0, &[]);
    assert!(graph.ends_with("\n0,0,2,3\n1,0,0,7\n2,0,0,3\n"), "{graph}");
    folder.run("build bits.npy -o ivf.index --metric hamming", 1, &["flat or a cagra index"]);
    folder.run("exact base.csv queries.csv -k 1 --metric hamming", 1, &["rows are f32", "pack them"]);
}

#[test]
fn bench_takes_a_set_of_bits() {
    let (folder, mut random) = (Folder::new(), ChaCha8Rng::seed_from_u64(1));
    for (name, rows) in [("base.npy", 500), ("queries.npy", 20)] {
        write_bits(&folder, name, &Vec::from_iter((0..rows * 9).map(|_| random.random())), 9);
    }
    let printed = folder.run("bench . exact graph-hamming --metric hamming", 0, &[]);
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["job"])), ["exact search", "knn graph hamming"]);
    assert!(lines.iter().all(|line| line["recall"] == 1.0), "{printed}");
}
