//! Indexes and searches the buffers of a rust-cuda program where they lie, and writes the results into others.
//!
//! `cargo run -p warpnear --features cust --example rust_cuda`

use cust::memory::DeviceBuffer;
use warpnear::{Device, MatrixView, NeighborsMut, ivf};

const SIDE: usize = 100;
const K: usize = 3;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _context = cust::quick_init()?;
    // Your own kernels would fill these.
    let grid = Vec::from_iter((0..SIDE * SIDE).flat_map(|at| [(at / SIDE) as f32, (at % SIDE) as f32]));
    let rows = DeviceBuffer::from_slice(&grid)?;
    let queries = DeviceBuffer::from_slice(&[10.1f32, 20.3, 50.4, 59.8])?;
    let (mut ids, mut distances) = (DeviceBuffer::zeroed(2 * K)?, DeviceBuffer::zeroed(2 * K)?);

    let device = Device::cuda(0)?;
    let rows = MatrixView::from_cust(&device, &rows, [SIDE * SIDE, 2])?;
    let index = ivf::Index::build(&device, rows, &ivf::IndexParams::new())?;
    index.search_into(
        MatrixView::from_cust(&device, &queries, [2, 2])?,
        &ivf::SearchParams::new().probes(index.lists()),
        NeighborsMut::from_cust(&device, &mut ids, &mut distances, [2, K])?,
    )?;

    let ids = ids.as_host_vec()?;
    println!("ids {ids:?} at {:?}", distances.as_host_vec()?);
    assert_eq!(ids, [1020, 1021, 1120, 5060, 5160, 5059]);
    Ok(())
}
