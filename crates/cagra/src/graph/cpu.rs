//! The steps of a build on the CPU, by the kernels' rules.

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_collect, try_reserve, try_vec};
use warpnear_kernels::cagra::blend::blend_lists;
use warpnear_kernels::cagra::fingerprint::term;
use warpnear_kernels::cagra::link::{head, merge_links};
use warpnear_kernels::cagra::prune::{first_slot, is_detour, rank_slots};
use warpnear_kernels::search::key::{NO_KEY, NOWHERE, position};
use warpnear_search::internal::Table;
use warpnear_search::internal::cpu::{floats, simd};
use warpnear_tensor::{Matrix, MatrixView, Result, Vectors};

use super::Joining;

pub(super) fn fingerprints(rows: Vectors<'_>) -> Result<Vec<u64>> {
    let print = |buffer: &mut Vec<f32>, row| {
        let terms =
            floats(rows, row..row + 1, buffer).iter().zip(0..).map(|(&value, column)| term(value, column));
        terms.fold(0, u64::wrapping_add)
    };
    let mut prints = try_vec(rows.rows())?;
    prints.par_iter_mut().enumerate().for_each_init(Vec::new, |buffer, (row, to)| *to = print(buffer, row));
    Ok(prints)
}

pub(super) fn blend(first: &Matrix<u32>, second: &Matrix<u32>, blended: &mut Matrix<u32>) -> Result<()> {
    blended.buffer_mut().host_mut().par_chunks_exact_mut(first.columns()).enumerate().for_each(
        |(row, list)| {
            let (first, second) = (first.view().host_row(row), second.view().host_row(row));
            blend_lists(
                first.len() as u32,
                |rank| first[rank as usize],
                |rank| second.get(rank as usize).copied().unwrap_or(NOWHERE),
                |place, link| list[place as usize] = link,
            );
        },
    );
    Ok(())
}

/// The rank of each of a row's neighbours, by hashing.
#[derive(Default)]
struct Ranks {
    /// A row and its rank.
    slots: Vec<(u32, u32)>,
}

impl Ranks {
    fn fill(&mut self, near: &[u32], columns: usize) {
        self.slots.clear();
        self.slots.resize(4 * rank_slots(columns as u32) as usize, (NOWHERE, 0));
        for (&row, rank) in near.iter().zip(0..) {
            let slot = self.slot_of(row);
            self.slots[slot] = (row, rank);
        }
    }

    #[inline(always)]
    fn slot_of(&self, row: u32) -> usize {
        let mut slot = first_slot(row, self.slots.len() as u32) as usize;
        // Whether a row is a neighbour cannot be predicted, so one branch serves for a free slot and for its own.
        while (!self.slots[slot].0).min(self.slots[slot].0 ^ row) != 0 {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }
}

pub(super) fn prune(
    near: MatrixView<'_, u32>,
    links: &Table<u32>,
    first: usize,
    pruned: &mut Table<u32>,
) -> Result<()> {
    let neighbors = |row: u32| match (row as usize).checked_sub(first) {
        Some(place) => near.host_row(place),
        None => links.host_row(row),
    };
    let lists = pruned.buffer.host_mut().par_chunks_exact_mut(links.columns).enumerate();
    lists.for_each_init(<(Ranks, Vec<(u32, u32)>)>::default, |(ranks, detours), (place, list)| {
        let own = near.host_row(place);
        let own = &own[..own.partition_point(|&row| row != NOWHERE)];
        own.iter().for_each(|&row| simd::prefetch(bytemuck::cast_slice(neighbors(row))));
        ranks.fill(own, near.columns());
        detours.clear();
        detours.extend((0..own.len() as u32).map(|rank| (0, rank)));
        for (&neighbor, first_hop) in own.iter().zip(0..) {
            for (&end, second_hop) in neighbors(neighbor).iter().zip(0..) {
                // A row that is no neighbour has rank 0, to which nothing is a detour.
                let direct = ranks.slots[ranks.slot_of(end)].1;
                detours[direct as usize].0 += u32::from(is_detour(first_hop, second_hop, direct));
            }
        }
        detours.sort_unstable();
        list.iter_mut().zip(&*detours).for_each(|(link, &(_, rank))| *link = own[rank as usize]);
    });
    Ok(())
}

/// The best offers to each slot, as in the kernels' job. Each thread looks through all links for its own slots.
fn offers(joining: &Joining<'_>, places: usize) -> Result<Vec<u64>> {
    let Joining { new, pruned, before, .. } = joining;
    let (touched, first, kept) = (before.rows.host(), new.start as u32, head(pruned.columns as u32) as usize);
    let slots = touched.len() + new.len();
    let row_of =
        |slot: usize| touched.get(slot).copied().unwrap_or_else(|| first + (slot - touched.len()) as u32);
    let (mut offers, share) = (try_vec(slots * places)?, slots.div_ceil(rayon::current_num_threads()));
    offers.par_chunks_mut(share * places).enumerate().for_each(|(part, offers)| {
        offers.fill(NO_KEY);
        let targets = row_of(part * share)..=row_of(part * share + offers.len() / places - 1);
        for (list, row) in pruned.buffer.host().chunks_exact(pruned.columns).zip(first..) {
            for (rank, target) in list.iter().enumerate().filter(|(_, target)| targets.contains(target)) {
                let slot = match target.checked_sub(first) {
                    None if rank < kept => touched.partition_point(|other| other < target),
                    Some(new) if !pruned.host_row(new)[..kept].contains(&row) => touched.len() + new as usize,
                    _ => continue,
                };
                let mut key = (rank as u64) << 32 | u64::from(row);
                for held in &mut offers[(slot - part * share) * places..][..places] {
                    (*held, key) = (key.min(*held), key.max(*held));
                }
            }
        }
    });
    Ok(offers)
}

/// Adds the reverse links, and sets the key of each new row that can then be reached to its parent.
pub(super) fn link(joining: &Joining<'_>, links: &mut Table<u32>, keys: &mut Buffer<u64>) -> Result<()> {
    let Joining { new, pruned, before, parents: older_parents, .. } = joining;
    let (degree, first) = (links.columns, new.start as u32);
    let places = degree - head(degree as u32) as usize;
    let merge = |own: &[u32], offers: &[u64], pinned: &dyn Fn(u32) -> bool, list: &mut [u32]| {
        let (own, offered) = (|place| own[place as usize], |place| position(offers[place as usize]));
        merge_links(degree as u32, own, offered, pinned, |place, link| list[place as usize] = link);
    };
    let offers = offers(joining, places)?;
    let (to_older, to_new) = offers.split_at(before.rows.len() * places);
    let lists =
        links.host_rows_mut(new.clone()).par_chunks_exact_mut(degree).zip(to_new.par_chunks_exact(places));
    lists
        .enumerate()
        .for_each(|(place, (list, offers))| merge(pruned.host_row(place as u32), offers, &|_| false, list));

    let mut parents = try_collect(keys.host().iter().copied().map(position))?;
    let older = before.rows.host().iter().zip(before.values.host().chunks_exact(degree));
    for ((&row, own), offers) in older.zip(to_older.chunks_exact(places)) {
        let list = links.host_rows_mut(row as usize..row as usize + 1);
        merge(own, offers, &|link| older_parents.host_row(link)[0] == row, list);
        for place in list.iter().filter(|&&link| link != NOWHERE).filter_map(|link| link.checked_sub(first)) {
            parents[place as usize] = row.min(parents[place as usize]);
        }
    }
    let reached = try_collect(
        parents.iter().zip(first..).filter(|(parent, _)| **parent != NOWHERE).map(|(_, row)| row),
    )?;
    spread(first, &mut parents, reached, |row| links.host_row(row))?;
    keys.host_mut().iter_mut().zip(parents).for_each(|(key, parent)| *key = parent.into());
    Ok(())
}

/// A breadth-first search from the `reached` rows. It gives parents to the rows from `first` on that have none, and
/// returns how many rows it met.
pub(super) fn spread<'a>(
    first: u32,
    parents: &mut [u32],
    mut reached: Vec<u32>,
    links: impl Fn(u32) -> &'a [u32],
) -> Result<usize> {
    let mut done = 0;
    while let Some(&row) = reached.get(done) {
        for &link in links(row).iter().filter(|&&link| link != NOWHERE && link >= first) {
            let parent = &mut parents[(link - first) as usize];
            if *parent == NOWHERE {
                *parent = row;
                try_reserve(&mut reached, 1)?;
                reached.push(link);
            }
        }
        done += 1;
    }
    Ok(done)
}

pub(super) fn touched(pruned: &Table<u32>, first: usize) -> Result<Vec<u64>> {
    let (mut bits, ranks) = (try_vec::<u64>(first.div_ceil(64))?, head(pruned.columns as u32) as usize);
    let heads = pruned.buffer.host().chunks_exact(pruned.columns).flat_map(|list| &list[..ranks]);
    heads
        .filter(|&&link| (link as usize) < first)
        .for_each(|&link| bits[link as usize / 64] |= 1 << (link % 64));
    Ok(bits)
}
