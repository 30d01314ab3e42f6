//! A collection that changes and is queried by tenant: removal, filters, range search, tuning, bounded memory.

mod changes;
mod exact;
mod limits;
mod model;
mod numbering;
mod originals;
mod refining;
mod searches;

use warpnear_ivf::{Codec, IdStorage, Index, IndexParams, ListContents, Rotation, SearchParams};
use warpnear_search::Filter;
use warpnear_tests::{
    Device, ElementType, Found, Metric, Reference, Result, Rows, assert_error, assert_range,
    fail_each_allocation, is_simulated, on_devices, on_every_device, sized,
};

/// A codec of each family, with each storage that keeps ids.
const KINDS: [(Codec, IdStorage); 4] = [
    (Codec::Flat, IdStorage::Device64),
    (Codec::Sq6, IdStorage::Host),
    (Codec::pq(5, 4), IdStorage::Device32),
    (Codec::rotated_pq(3, 4, Rotation::Random), IdStorage::Device64),
];

fn params(lists: usize, (codec, ids): (Codec, IdStorage)) -> IndexParams {
    IndexParams::new().lists(lists).iterations(3).codec(codec).id_storage(ids)
}

/// An empty index on `device`. The CPU trains it, as the simulator would be slow to.
fn trained(device: &Device, rows: &Rows, params: &IndexParams) -> Result<Index> {
    Index::train(&Device::cpu(), rows, params)?.to_device(device)
}

fn built(device: &Device, rows: &Rows, params: &IndexParams) -> Result<Index> {
    let mut index = trained(device, rows, params)?;
    index.add(rows)?;
    Ok(index)
}

fn every_list() -> SearchParams {
    SearchParams::new().probes(usize::MAX)
}

fn row_numbers(rows: usize) -> Vec<i64> {
    (0..rows as i64).collect()
}

fn reconstructed(index: &Index, ids: &[i64]) -> Result<Rows> {
    Ok(Rows::from_values(index.reconstruct(ids)?.to_vec()?, index.dim()))
}

/// Everything that a change may change.
fn state(index: &Index) -> Result<(usize, i64, Vec<ListContents>)> {
    let lists = (0..index.lists()).map(|list| index.read_list(list)).collect::<Result<_>>()?;
    Ok((index.len(), index.next_id(), lists))
}

fn sorted_ids(index: &Index) -> Result<Vec<i64>> {
    let mut ids = Vec::from_iter(state(index)?.2.into_iter().flat_map(|list| list.ids));
    ids.sort_unstable();
    Ok(ids)
}

fn numbered(base: &Rows) -> Vec<(i64, &[f32])> {
    (0..).zip(base.values().chunks(base.dim())).collect()
}
