//! The steps on the CPU. They follow the kernels' rules, but where bytes will not do they score the caller's rows in f32.

mod bits;
mod bytes;
mod finish;
mod join;
mod products;
mod upkeep;

use std::sync::atomic::AtomicU64;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_collect};
use warpnear_kernels::search::key::{NO_KEY, NOWHERE, position};
use warpnear_search::internal::cpu::Groups;
use warpnear_tensor::{Matrix, Result, Vectors};

pub(crate) use self::finish::finish;
use self::join::Host;
use crate::cells::Cells;
use crate::lists::{Layout, MergeCounts, NeighborLists, Prepared, Sets, Steps, Visits};
use crate::space::Space;

/// Sorts `rows`, which are on the host, by their cells in `homes`.
pub(crate) fn prepare<'a>(
    rows: Vectors<'a>,
    space: Space,
    homes: &Buffer<u32>,
    cells: &Cells,
) -> Result<Prepared<'a>> {
    let cells = cells.count();
    let (device, groups) = (homes.device(), Groups::new(homes.host(), cells)?);
    let order = try_collect((0..cells).flat_map(|cell| groups.members(cell)).copied())?;
    let mut slots = Buffer::filled(device, rows.rows(), 0xff)?;
    (0..).zip(&order).for_each(|(slot, &row)| slots.host_mut()[row as usize] = slot);
    let starts = groups.sizes().scan(0, |next, size| Some(std::mem::replace(next, *next + size)));
    let (host, terms) = Host::new(device, rows, space, &order)?;
    let layout = Layout {
        count: order.len(),
        order: Buffer::from_vec(device, order)?,
        slots,
        starts: Buffer::from_vec(device, try_collect(starts)?)?,
        sizes: Buffer::from_vec(device, try_collect(groups.sizes())?)?,
    };
    Ok((Box::new(host), layout, Buffer::from_vec(device, terms)?))
}

/// Lets many threads lower keys at once.
fn atomic(keys: &mut [u64]) -> &[AtomicU64] {
    assert!(keys.is_empty() || keys.as_ptr().cast::<AtomicU64>().is_aligned());
    // SAFETY: the types have one size, the keys are aligned, and nothing else can reach them while they are lent.
    unsafe { std::slice::from_raw_parts(keys.as_mut_ptr().cast(), keys.len()) }
}

impl Steps for Host<'_> {
    fn join_cells(
        &self,
        lists: &mut NeighborLists,
        visits: Visits<'_>,
        hosts: Option<&Matrix<i64>>,
    ) -> Result<()> {
        match visits {
            Visits::Home(homes) => self.visit(lists, homes.host(), |visit| visit, hosts, false),
            Visits::Away { first, cells } => {
                let (labels, per_row) =
                    (cells.to_vec()?.into_iter().map(|cell| cell as u32), cells.columns());
                self.visit(
                    lists,
                    &try_collect(labels)?,
                    |visit| first + visit / per_row,
                    hosts,
                    hosts.is_none(),
                )
            }
        }
    }

    fn join_sets(&self, lists: &mut NeighborLists, sets: &Sets) -> Result<()> {
        self.join(lists, sets)
    }

    fn sample(&self, lists: &mut NeighborLists, active: u32) -> Result<Sets> {
        let mut sets = lists.room_for_sets()?;
        upkeep::reverse(lists);
        upkeep::sample(lists, &mut sets, active);
        Ok(sets)
    }

    fn merge(&self, lists: &mut NeighborLists, wanted: usize, renew: bool) -> Result<MergeCounts> {
        Ok(upkeep::merge(lists, wanted, renew))
    }

    fn export(
        &self,
        lists: &NeighborLists,
        picks: Option<&Buffer<u32>>,
        width: usize,
    ) -> Result<Matrix<u32>> {
        let (order, slots, picks) =
            (lists.layout.order.host(), lists.layout.slots.host(), picks.map(Buffer::host));
        let mut positions = Matrix::unwritten(lists.device(), [picks.unwrap_or(slots).len(), width])?;
        positions.buffer_mut().host_mut().par_chunks_mut(width).enumerate().for_each(|(pick, out)| {
            out.fill(NOWHERE);
            let slot = slots[picks.map_or(pick, |picks| picks[pick] as usize)];
            if slot != NOWHERE {
                let entries = lists.entries.host()[slot as usize * lists.kept..][..width].iter();
                for (out, &entry) in out.iter_mut().zip(entries.take_while(|&&entry| entry != NO_KEY)) {
                    *out = order[position(entry) as usize];
                }
            }
        });
        Ok(positions)
    }
}
