//! Links that leave a group.
//!
//! Where rows come in tight groups, a row's nearest neighbours lie in its own group and a few others, and so do those of
//! every other member. A walk that comes to the wrong group then has hardly any way on. So the rows are dealt at random
//! into parts, and each also chooses among its nearest in its own part. Those are in other groups, and in different ones
//! for each member: together they do what the upper layers of HNSW do.

use std::ops::ControlFlow;

use rayon::prelude::*;
use warpnear_core::internal::try_collect;
use warpnear_kernels::nndescent::rules::{below, hash};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::Picked;
use warpnear_search::internal::cpu::Groups;
use warpnear_tensor::{Matrix, Result, Vectors};

use super::near;
use crate::params::Config;

/// A group of more rows than this has several in each part, but is then large enough to deserve an entry.
const MOST_PARTS: usize = 64;

/// A row gets a bridge for this many of its links, and about half as many again lead back.
const LINKS_PER_BRIDGE: usize = 4;

/// A part has at least this many rows for each bridge that one of them chooses.
const ROWS_PER_BRIDGE: usize = 8;

/// Each row's `near` rows, in turn with the nearest of its part.
pub(super) fn blend_in(rows: Vectors<'_>, near: &Matrix<u32>, config: Config) -> Result<Matrix<u32>> {
    let (count, columns) = (rows.rows(), config.degree.div_ceil(LINKS_PER_BRIDGE).min(near.columns()));
    let parts = (count / (ROWS_PER_BRIDGE * columns)).clamp(1, MOST_PARTS);
    let homes = try_collect((0..count as u32).map(|row| below(hash(row, config.seed as u32), parts as u32)))?;
    let groups = Groups::new(&homes, parts)?;
    let within = Config { metric: near::distance(config.metric), intermediate_degree: columns, ..config };

    let mut bridges = try_collect(std::iter::repeat_n(NOWHERE, count * columns))?;
    for members in (0..parts).map(|part| groups.members(part)).filter(|members| members.len() > 1) {
        let picked = Picked::new(rows, members)?;
        let mut lists =
            near::among(picked.vectors(), within, &mut |_| ControlFlow::Continue(()))?.to_vec()?;
        lists
            .par_iter_mut()
            .filter(|link| **link != NOWHERE)
            .for_each(|link| *link = members[*link as usize]);
        for (&row, list) in members.iter().zip(lists.chunks_exact(columns)) {
            bridges[row as usize * columns..][..columns].copy_from_slice(list);
        }
    }
    near::blend(near, &Matrix::from_vec(rows.device(), bridges, [count, columns])?)
}
