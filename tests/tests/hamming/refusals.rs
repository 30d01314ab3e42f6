//! What cannot hold or read bits says so.

use warpnear::refine::{RefineParams, refine};
use warpnear::{ElementType, Index, Request, cagra, exact, flat, ivf};
use warpnear_faiss::{ExportParams, export, export_cagra, export_flat};
use warpnear_nndescent::{GraphParams, build};
use warpnear_tests::{Device, ELEMENT_TYPES, MatrixView, Result, Rows, assert_error, on_real_devices};

use crate::{HAMMING, noise};

on_real_devices!(other_element_types_are_refused, ivf_and_faiss_are_refused);

fn other_element_types_are_refused(device: &Device) -> Result<()> {
    let (bits, candidates) = (noise([5, 4], 1), MatrixView::from_slice(&[0i64; 5], [5, 1])?);
    let (exactly, keeping) =
        (exact::SearchParams::new().metric(HAMMING), flat::IndexParams::new().metric(HAMMING));
    let linking = cagra::IndexParams::new().metric(HAMMING);
    let mut indexes: [Box<dyn Index>; 2] = [
        Box::new(flat::Index::build(device, &bits, &keeping)?),
        Box::new(cagra::Index::build(device, &bits, &linking)?),
    ];
    for element in ELEMENT_TYPES.into_iter().filter(|&element| element != ElementType::U8) {
        let (other, name) = (Rows::gaussian([5, 4], 2).converted(element), element.to_string());
        let [of_rows, of_queries] =
            ["rows", "queries"].map(|what| ["hamming", what, &name, "pack them into u8"]);
        for (base, queries, phrases) in [(&other, &bits, of_rows), (&bits, &other, of_queries)] {
            assert_error(exact::search(device, base, queries, 1, &exactly), &phrases);
            assert_error(exact::range_search(device, base, queries, 1.0, &exactly), &phrases);
            let params = RefineParams::new().metric(HAMMING);
            assert_error(refine(device, base, queries, candidates, 1, &params), &phrases);
        }
        assert_error(build(device, &other, 2, &GraphParams::new().metric(HAMMING)), &of_rows);
        assert_error(flat::Index::build(device, &other, &keeping), &of_rows);
        assert_error(flat::Index::new(device, 4, &keeping.clone().element_type(element)), &of_rows);
        assert_error(cagra::Index::train(device, &other, &linking), &of_rows);
        for index in &mut indexes {
            assert_error(index.search(other.vectors(), 1, &Request::new()), &of_queries);
            assert_error(index.range_search(other.vectors(), 1.0, &Request::new()), &of_queries);
            let refined = index.search(bits.vectors(), 1, &Request::new().refine(&other));
            assert_error(refined, &["original vectors", "pack them into u8"]);
            assert_error(index.add(other.vectors()), &[&name, "u8"]);
            assert_eq!(index.len(), 5);
        }
    }
    Ok(())
}

fn ivf_and_faiss_are_refused(device: &Device) -> Result<()> {
    let bits = noise([300, 4], 1);
    for codec in ["flat", "sq8", "pq2"] {
        let params = ivf::IndexParams::new().metric(HAMMING).codec(codec.parse()?);
        assert_error(ivf::Index::build(device, &bits, &params), &["hamming", "flat or a cagra index"]);
    }
    let index = flat::Index::build(device, &bits, &flat::IndexParams::new().metric(HAMMING))?;
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let path = folder.path().join("bits.faiss");
    assert_error(export(&index, &path, &ExportParams::new()), &["hamming", "own format"]);
    assert_error(export_flat(&index, &path, &ExportParams::new()), &["hamming", "own format"]);
    let graph = cagra::Index::build(device, &bits, &cagra::IndexParams::new().metric(HAMMING))?;
    assert_error(export_cagra(&graph, &path, &ExportParams::new()), &["hamming", "own format"]);
    assert!(!path.exists());
    Ok(())
}
