//! Links that leave a group.
//!
//! Where rows come in tight groups, a row's nearest neighbours lie in its own group and a few others, and so do those of
//! every other member. A walk that comes to the wrong group then has hardly any way on. So the rows are dealt at random
//! into parts, and each also chooses among its nearest in its own part. Those are in other groups, and in different ones
//! for each member: together they do what the upper layers of HNSW do.

use std::ops::ControlFlow;

use rayon::prelude::*;
use warpnear_core::internal::try_vec;
use warpnear_kernels::nndescent::rules::{below, hash};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::cpu::Groups;
use warpnear_search::internal::{Picked, Table};
use warpnear_tensor::{Result, Vectors};

use super::blend::blend_into;
use super::near;
use crate::params::Config;

/// A group of more rows than this has several in each part, but is then large enough to deserve an entry.
const MOST_PARTS: usize = 64;

/// A row gets a bridge for this many of its links, and about half as many again lead back.
const LINKS_PER_BRIDGE: usize = 4;

/// A part has at least this many rows for each bridge that one of them chooses.
const ROWS_PER_BRIDGE: usize = 8;

/// Has each row's list take the nearest of its part in turn with its own. No part has much over `capacity` rows, nor any
/// that is `left_out`.
pub(super) fn blend_in(
    rows: Vectors<'_>,
    lists: &mut Table<u32>,
    (capacity, left_out): (usize, &[bool]),
    config: Config,
) -> Result<()> {
    let (count, columns) = (rows.rows(), config.degree.div_ceil(LINKS_PER_BRIDGE).min(lists.columns));
    let kept = count - left_out.par_iter().filter(|&&is_out| is_out).count();
    let parts = (kept / (ROWS_PER_BRIDGE * columns)).min(MOST_PARTS).max(kept.div_ceil(capacity));
    let mut homes = try_vec(count)?;
    homes.par_iter_mut().enumerate().with_min_len(4096).for_each(|(row, home)| {
        let is_out = left_out.get(row) == Some(&true);
        *home = if is_out { NOWHERE } else { below(hash(row as u32, config.seed as u32), parts as u32) };
    });
    let groups = Groups::new(&homes, parts)?;
    let within = Config { metric: near::distance(config.metric), intermediate_degree: columns, ..config };
    for members in (0..parts).map(|part| groups.members(part)).filter(|members| members.len() > 1) {
        let picked = Picked::new(rows, members)?;
        let bridges = near::among(picked.vectors(), within, &mut |_| ControlFlow::Continue(()))?;
        blend_into(lists, members, bridges, None)?;
    }
    Ok(())
}
