//! The binary formats.

use warpnear_io::{read_id_rows, read_ids, write_neighbors, write_npy, write_npy_flat};
use warpnear_search::Neighbors;
use warpnear_tensor::{Device, ElementType, MatrixView};

use super::*;

#[test]
fn numpys_own_files_are_read() {
    assert_eq!(read("a.npy", fixture!("plain.npy")), expected());
    assert_eq!(read("a.npy", fixture!("fortran-3d-big-endian.npy")), expected());
    assert_eq!(read("a.npy.gz", gzipped(fixture!("plain.npy"))), expected());
    assert_eq!(read("no-extension", fixture!("plain.npy")), expected());
    assert_refused("a.npy", fixture!("records.npy"), &["named fields"]);
}

#[test]
fn every_type_byte_order_and_layout_is_read() {
    type Encode = fn(f32) -> Vec<u8>;
    let types: [(&str, ElementType, Encode); 11] = [
        ("u1", ElementType::U8, |value| vec![value as u8]),
        ("i1", ElementType::I8, |value| vec![value as i8 as u8]),
        ("u2", ElementType::F32, |value| little_endian(&[value as u16])),
        ("i2", ElementType::F32, |value| little_endian(&[value as i16])),
        ("u4", ElementType::F32, |value| little_endian(&[value as u32])),
        ("i4", ElementType::F32, |value| little_endian(&[value as i32])),
        ("u8", ElementType::F32, |value| little_endian(&[value as u64])),
        ("i8", ElementType::F32, |value| little_endian(&[value as i64])),
        ("f2", ElementType::F16, |value| little_endian(&[f16::from_f32(value)])),
        ("f4", ElementType::F32, |value| little_endian(&[value])),
        ("f8", ElementType::F32, |value| little_endian(&[f64::from(value)])),
    ];
    for (code, element, encode) in types {
        let edge = if code.starts_with('u') { 200.0 } else { -100.0 };
        let rows = [[1.0, edge, 3.0], [4.0, 5.0, 0.0]];
        for (order, fortran_order) in [('<', false), ('<', true), ('>', false), ('>', true)] {
            let slots = if fortran_order { [0, 3, 1, 4, 2, 5] } else { [0, 1, 2, 3, 4, 5] };
            let mut numbers = slots.map(|slot| encode(rows.as_flattened()[slot]));
            if order == '>' {
                numbers.iter_mut().for_each(|bytes| bytes.reverse());
            }
            let content = npy(&format!("{order}{code}"), fortran_order, "(2, 3)", &numbers.concat());
            let file = open("a.npy", content, &ReadParams::new()).unwrap();
            assert_eq!(rows_of(&file), rows, "{order}{code}, Fortran's order: {fortran_order}");
            assert_eq!(file.vectors().element_type(), element);
        }
    }
}

#[test]
fn odd_shapes_and_headers_are_read() {
    assert_eq!(read("a.npy", npy("|b1", false, "(3,)", &[1, 0, 1])), [[1.0, 0.0, 1.0]]);
    assert!(read("a.npy", npy("<f4", false, "(0, 5)", &[])).is_empty());
    assert!(read("a.npy", npy("<f8", true, "(0, 5)", &[])).is_empty());
    let header = b"{'shape': (1, 1), 'fortran_order': False, 'descr': '<f4'}";
    let unaligned =
        [b"\x93NUMPY\x02\x00".as_slice(), &[header.len() as u8, 0, 0, 0], header, &2.5f32.to_le_bytes()];
    assert_eq!(read("a.npy", unaligned.concat()), [[2.5]]);
}

#[test]
fn what_is_no_matrix_of_numbers_is_refused_by_name() {
    assert_refused("a.npy", npy("|O", false, "(2,)", &[]), &["Python objects", "numpy.stack"]);
    assert_refused("a.npy", npy("<c8", false, "(1, 1)", &[0; 8]), &["complex"]);
    assert_refused("a.npy", npy("<f4", false, "()", &[0; 4]), &["single number"]);
    assert_refused("a.npy", npy("<f4", false, "(3, 0)", &[]), &["0 dimensions"]);
    assert_refused("a.npy", npy("<f4", false, "(3, 2)", &[0; 17]), &["cut short in row 2", "24", "17"]);
    assert_refused("a.npy", npy("<f8", false, "(2, 1)", &little_endian(&[1.0, 1e300])), &["row 1", "1e300"]);
    assert_refused("a.npz", b"PK\x03\x04", &["zip archive"]);
    assert_refused("a.csv.bz2", b"BZh91AY&SY\0", &["bzip2"]);
    assert_refused("a.pkl", b"\x80\x04\x95\0", &["pickle"]);
    assert_refused("a.jsonl", "{\"id\": 1, \"vector\": [0.5, 1.5]}\n", &["JSON"]);
    assert_says(VectorFile::open(tempfile::tempdir().unwrap()), &["a folder"]);
    assert_refused("a.bin", bin(&expected()), &["known only by those extensions"]);
    assert_refused("a.npy.gz", &gzipped(fixture!("plain.npy"))[..40], &["gzip", "cut short"]);
    assert_says(VectorFile::open("no/such.npy"), &["no/such.npy"]);
}

#[test]
fn vecs_bin_and_idx_files_are_read() {
    let bytes = [vec![1u8, 2, 3], vec![4, 5, 255]];
    assert_eq!(read("a.fvecs", vecs(&expected())), expected());
    assert_eq!(read("a.FVECS.gz", gzipped(&vecs(&expected()))), expected());
    assert_eq!(read("a.bvecs", vecs(&bytes)), [[1.0, 2.0, 3.0], [4.0, 5.0, 255.0]]);
    assert_eq!(read("a.ivecs", vecs(&[vec![-7, 9]])), [[-7.0, 9.0]]);
    assert_eq!(read("a.fbin", bin(&expected())), expected());
    assert_eq!(read("a.u8bin", bin(&bytes)), [[1.0, 2.0, 3.0], [4.0, 5.0, 255.0]]);
    assert_eq!(read("a.i8bin", bin(&bytes)), [[1.0, 2.0, 3.0], [4.0, 5.0, -1.0]]);
    assert_eq!(read("a.f16bin", bin(&[vec![f16::from_f32(0.5)]])), [[0.5]]);
    assert_eq!(read("images-idx3-ubyte.gz", gzipped(IDX)), [[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 255.0]]);
    assert_eq!(read("unpacked-on-download.gz", IDX).len(), 2);
    assert_eq!(read("shorts", [0, 0, 0x0b, 2, 0, 0, 0, 1, 0, 0, 0, 1, 0xff, 0xfe]), [[-2.0]]);

    assert_refused(
        "a.fvecs",
        vecs(&[vec![1.0f32, 2.0], vec![1.0; 3]]),
        &["row 1 has 3 dimensions", "row 0 has 2"],
    );
    assert_refused("a.fvecs", &vecs(&expected())[..60], &["cut short in row 2"]);
    assert_refused("labels", [0, 0, 8, 1, 0, 0, 0, 2, 7, 3], &["2 labels"]);
}

#[test]
fn a_row_count_that_looks_like_gzip_is_a_row_count() {
    let rows = u32::from_le_bytes([0x1f, 0x8b, 8, 0]);
    let content = [little_endian(&[rows, 1]), vec![3; rows as usize]].concat();
    assert_eq!(open("a.u8bin", content, &ReadParams::new()).unwrap().vectors().rows(), rows as usize);
}

#[test]
fn ids_keep_every_bit() {
    let ids = |description, shape, data: Vec<u8>| {
        with_file("a.npy", npy(description, false, shape, &data), |path| read_ids(path))
    };
    assert_eq!(ids("<i8", "(2,)", little_endian(&[i64::MAX, -5])).unwrap(), [i64::MAX, -5]);
    assert_eq!(ids("<u4", "(2, 1)", little_endian(&[u32::MAX, 5])).unwrap(), [u32::MAX.into(), 5i64]);
    assert_eq!(ids("<f8", "(1,)", little_endian(&[12.0])).unwrap(), [12]);
    assert_says(ids("<u8", "(1,)", little_endian(&[u64::MAX])), &["18446744073709551615", "int64"]);
    assert_says(ids("<f4", "(1,)", little_endian(&[3e7f32])), &["too large to be exact"]);
    assert_says(ids("<f4", "(1,)", little_endian(&[0.5f32])), &["0.5 is not a whole number"]);
    assert_says(ids("|u1", "(2, 2)", vec![0; 4]), &["single column"]);
    assert_says(ids("|b1", "(3,)", vec![1, 0, 1]), &["mask", "flatnonzero"]);
}

#[test]
fn candidates_come_from_any_array() {
    let rows = |name, content: Vec<u8>| {
        with_file(name, content, |path| read_id_rows(path).unwrap().to_vec().unwrap())
    };
    assert_eq!(rows("a.npy", npy("<u4", false, "(1, 2)", &little_endian(&[u32::MAX, 5]))), [-1, 5]);
    assert_eq!(rows("a.ivecs", vecs(&[vec![-1, 9], vec![3, 4]])), [-1, 9, 3, 4]);
    assert_eq!(rows("truth.ibin", [bin(&[vec![8, 9]]), little_endian(&[0.5f32, 0.75])].concat()), [8, 9]);
}

#[test]
fn what_is_written_is_what_numpy_writes() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npy");
    let padded: Vec<f32> = expected().into_iter().flat_map(|row| [row, vec![9.0]].concat()).collect();
    write_npy(&path, MatrixView::from_strided_slice(&padded, [4, 6], 7)?)?;
    assert_eq!(std::fs::read(&path).unwrap(), fixture!("plain.npy"));

    let before = VectorFile::open(&path)?;
    write_npy_flat(&path, &[3i64, -4])?;
    assert_eq!((read_ids(&path)?, rows_of(&before)), (vec![3, -4], expected()));

    write_neighbors(folder.path().join("new/folder"), &Neighbors::zeros(&Device::cpu(), 0, 3)?)?;
    assert_eq!(read_id_rows(folder.path().join("new/folder/ids.npy"))?.columns(), 3);
    assert_says(write_npy_flat(folder.path().join("missing/a.npy"), &[1u8]), &["missing/a.npy"]);
    Ok(())
}

#[test]
fn an_array_of_one_axis_is_one_vector_with_a_note() {
    let file = open("a.npy", npy("|b1", false, "(3,)", &[1, 0, 1]), &ReadParams::new()).unwrap();
    assert_eq!(rows_of(&file), [[1.0, 0.0, 1.0]]);
    assert_eq!(file.notes(), ["took its 3 numbers for one vector"]);
}

#[test]
fn a_header_from_python_2_is_read() {
    assert_eq!(
        read("a.npy", npy("<f4", false, "(4L, 6L)", &little_endian(&expected().concat()))),
        expected()
    );
}
