//! Files that the safetensors library wrote, and some like them.

use warpnear_io::read_ids;
use warpnear_tensor::ElementType;

use super::*;

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn the_only_matrix_is_the_vectors_and_the_only_list_the_ids() {
    let file = open("a", fixture!("tensors.safetensors"), &ReadParams::new().id_column("doc")).unwrap();
    assert_eq!((rows_of(&file), file.ids()), (expected(), Some(&[7, 3, 9, 1][..])));
    assert_eq!(with_file("a", fixture!("tensors.safetensors"), |path| read_ids(path)).unwrap(), [7, 3, 9, 1]);
}

#[test]
fn one_of_several_matrices_must_be_named() {
    let header = r#"{"a":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]},
        "b":{"dtype":"F8_E4M3","shape":[1,2],"data_offsets":[4,6]}}"#;
    // A header need not be padded, which leaves the numbers unaligned.
    for padding in [0, 1] {
        let header = format!("{header:0$}", header.len().next_multiple_of(8) + padding);
        let content = safetensors(&header, &[0xc0, 0x3f, 0x00, 0xc0, 0, 0]);
        assert_refused("a.safetensors", &content, &["\"a\", \"b\"", "--columns"]);
        let choose = |name| open("a.safetensors", &content, &ReadParams::new().columns(name));
        let file = choose("a").unwrap();
        assert_eq!(rows_of(&file), [[1.5, -2.0]]);
        assert_eq!(file.vectors().element_type(), [ElementType::Bf16, ElementType::F32][padding]);
        assert_says(choose("b"), &["F8_E4M3", "float16"]);
    }
    assert_refused(
        "a.safetensors",
        safetensors(&format!("{{\"a\":{}", "[".repeat(100_000)), &[]),
        &["damaged"],
    );
}
