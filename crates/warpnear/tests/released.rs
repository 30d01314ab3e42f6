//! Programs against the API of version 0.1. They must compile and pass in every later release: add to them, and
//! never change them.

use std::fmt::Debug;
use std::ops::ControlFlow;

use warpnear::ivf::{Codec, IdStorage, Rotation};
use warpnear::quant::kmeans::{KMeans, KMeansParams};
use warpnear::quant::{Quantizer, QuantizerParams};
use warpnear::tune::{Trial, TuneParams, Tuning};
use warpnear::*;

/// Four rows, and a query whose nearest are rows 1 and 2.
fn rows_and_query() -> Result<[MatrixView<'static, f32>; 2]> {
    let rows = MatrixView::from_slice(&[0.0, 0.0, 3.0, 4.0, 1.0, 1.0, 9.0, 9.0], [4, 2])?;
    Ok([rows, MatrixView::from_slice(&[3.0, 3.0], [1, 2])?])
}

#[test]
fn types_keep_their_traits() {
    fn shared<T: Debug + Send + Sync>() {}
    fn cloned<T: Clone + Debug + Send + Sync>() {}
    fn copied<T: Copy + Debug + Send + Sync>() {}
    fn error<T: std::error::Error + Send + Sync + 'static>() {}

    error::<Error>();
    shared::<(ivf::Index, cagra::Index, Quantizer, KMeans, nndescent::Graph, faiss::Imported)>();
    shared::<(Matrix<f16>, Matrix<bf16>, Neighbors, NeighborsMut<'_>, io::VectorFile, FileLock)>();
    cloned::<(Device, Filter, AddReport, RangeNeighbors, ivf::ListContents, nndescent::Progress)>();
    cloned::<(ivf::IndexParams, ivf::SearchParams, cagra::IndexParams, cagra::SearchParams)>();
    cloned::<(exact::SearchParams, refine::RefineParams, nndescent::GraphParams<'_>, KMeansParams)>();
    cloned::<(QuantizerParams, io::ReadParams, faiss::ExportParams, TuneParams, Tuning<ivf::SearchParams>)>();
    copied::<(MatrixView<'_, u8>, Vectors<'_>, Column<'_, u32>, Ids<'_>, refine::Candidates<'_>)>();
    copied::<(Metric, ElementType, Codec, Rotation, IdStorage, top_k::Order, nndescent::Start<'_>)>();
}

/// The same words work on either kind of index.
macro_rules! index_program {
    ($kind:ident) => {
        #[test]
        fn $kind() -> Result<()> {
            use warpnear::$kind::{Index, IndexParams, SearchParams};

            let ([rows, query], device) = (rows_and_query()?, "cpu".parse::<Device>()?);
            let (params, all) = (IndexParams::new().metric(Metric::L1).seed(1), SearchParams::new());
            let nearest = |index: &Index, params| index.search(query, 2, params)?.ids.to_vec();
            assert_eq!(nearest(&Index::build(&device, rows, &params)?, &all)?, [1, 2]);
            assert_eq!(
                nearest(&Index::build_with_ids(&device, rows, &[5, 6, 7, 8], &params)?, &all)?,
                [6, 7]
            );

            let mut index = Index::train(&device, rows, &params)?;
            assert!(index.is_empty() && index.dim() == 2 && index.metric() == Metric::L1);
            let AddReport { added, skipped, .. } = index.add(rows)?;
            assert!(added == 4 && skipped.is_empty());
            index.add_with_ids(query, Ids::NEXT)?;
            assert_eq!((index.upsert(query, &[4])?.replaced, index.remove(&vec![1])?), (1, 1));
            assert!(index.len() == 4 && index.memory_bytes() > 0 && index.next_id() >= 5);
            assert_eq!(index.reconstruct(&[4])?.as_slice(), Some(&[3.0, 3.0][..]));
            let filtered = SearchParams::new().filter(&Filter::deny([4])?);
            assert_eq!(nearest(&index, &filtered)?, [2, 0]);

            let folder = tempfile::tempdir().unwrap();
            index.to_device(index.device())?.save(folder.path().join("index"))?;
            let _lock = FileLock::acquire(folder.path().join("index"))?;
            let bytes = Index::load(&device, folder.path().join("index"))?.to_bytes()?;
            let (mut ids, mut distances) = ([0; 2], [0.0; 2]);
            let out = NeighborsMut::from_slices(&mut ids, &mut distances, [1, 2])?;
            Index::from_bytes(&device, &bytes)?.search_into(query, &all, out)?;
            assert_eq!((ids, distances), ([4, 2], [0.0, 4.0]));
            Ok(())
        }
    };
}

index_program!(ivf);
index_program!(cagra);

#[test]
fn searches_without_an_index() -> Result<()> {
    let ([rows, query], device) = (rows_and_query()?, Device::cpu().with_scratch_budget(1 << 20));
    let params = exact::SearchParams::new().metric("l2".parse()?).filter(&Filter::allow(0..3)?);
    let Neighbors { ids, distances, .. } = exact::search(&device, rows, query, 4, &params)?;
    assert_eq!(distances.to_vec()?, [1.0, 8.0, 18.0, Metric::L2.padding()]);
    assert_eq!(exact::range_search(&device, rows, query, 8.0, &params)?.of(0).0, [1, 2]);
    assert_eq!(top_k::select(&device, query, 1, top_k::Order::Largest)?.ids.to_vec()?, [0]);

    let (params, mut found) = (refine::RefineParams::new(), Neighbors::zeros(&device, 1, 1)?);
    refine::refine_into(&device, rows, query, &ids, &params, found.as_mut()?)?;
    assert_eq!(found.ids.to_vec()?, [1]);
    let error = refine::refine(&device, rows.slice_rows(0..2)?, query, &ids, 1, &params).unwrap_err();
    assert!(matches!(error, Error::NoSuchCandidate { query: 0, candidate: 2, rows: 2, .. }));

    let params = nndescent::GraphParams::new().include_self(false).target_recall(0.9f64);
    let graph = nndescent::build_with_progress(&device, rows, 1, &params, |_| ControlFlow::Continue(()))?;
    assert_eq!((graph.neighbors.ids.to_vec()?, graph.recall), (vec![2, 2, 0, 1], Some(1.0f64)));
    Ok(())
}

#[test]
fn an_index_from_parts_is_tuned_and_exchanged() -> Result<()> {
    let ([rows, query], device) = (rows_and_query()?, Device::cpu());
    let clusters = KMeans::train(&device, rows, &KMeansParams::new(2).iterations(3))?;
    let quantizer = Quantizer::train(&device, rows, &QuantizerParams::new(Codec::Sq8))?;
    let params = ivf::IndexParams::new().residual(false).id_storage(IdStorage::Device32);
    let mut index = ivf::Index::from_trained(&device, clusters.centroids(), &quantizer, &params)?;
    index.add_encoded(&quantizer.encode(rows)?, &clusters.assign(rows)?, Ids::NEXT)?;
    let Trial { params, recall, .. } = index.tune(rows, query, &TuneParams::new(1.0).k(2))?.best;
    assert_eq!(recall, 1.0);

    let folder = tempfile::tempdir().unwrap();
    faiss::export_ivf(&index, folder.path().join("faiss"), &faiss::ExportParams::new().probes(2))?;
    io::write_npy(folder.path().join("rows.npy"), rows)?;
    let index = faiss::import(&device, folder.path().join("faiss"))?.index;
    let originals = io::VectorFile::open(folder.path().join("rows.npy"))?;
    io::write_neighbors(&folder, &index.search_and_refine(&originals, query, 2, &params)?)?;
    assert_eq!(io::read_ids(folder.path().join("ids.npy"))?, [1, 2]);
    Ok(())
}
