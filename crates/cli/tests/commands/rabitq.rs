//! Indexes under the RaBitQ codecs.

use super::*;

#[test]
fn an_index_is_built_changed_and_searched_but_not_exported() {
    let folder = Folder::new().with_set();
    let ids = |name: &str| read_id_rows(folder.path(name).join("ids.npy")).unwrap().to_vec().unwrap();
    folder.run("exact base.npy queries.npy -k 1 -o truth", 0, &[]);
    for options in ["rq8", "rq1 --originals"] {
        folder.run(&format!("build base.npy -o a.index --codec {options}"), 0, &[]);
        let info: Value = serde_json::from_str(&folder.run("info a.index --json", 0, &[])).unwrap();
        assert_eq!(info["codec"], options[..3]);
        folder.run("search a.index queries.npy -k 1 --recall 0.99 -o found", 0, &[]);
        assert!(ids("found").iter().zip(ids("truth")).filter(|&(&ours, truth)| ours == truth).count() >= 19);
        folder.run("add a.index queries.npy", 0, &[]);
        folder.run("search a.index queries.npy -k 1 -o found", 0, &[]);
        assert_eq!(ids("found"), Vec::from_iter(2_003..2_023));
    }
    folder.run("export a.index -o a.faiss", 1, &["Faiss cannot express rq1"]);
    folder.run("build base.npy -o b.index --codec rq9", 2, &["from 1 to 8"]);
}
