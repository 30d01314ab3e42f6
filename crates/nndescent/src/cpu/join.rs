//! Joins on the CPU. Each tile's rows are gathered as they are needed.

use std::array::from_fn;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use pulp::Arch;
use rayon::prelude::*;
use warpnear_core::internal::{Form, try_collect, try_vec};
use warpnear_kernels::nndescent::Terms;
use warpnear_kernels::nndescent::pack::{LARGEST_FLOAT, Precision};
use warpnear_kernels::nndescent::rules::{self, entry, hash, visited_part};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::cpu::{Groups, simd, widen};
use warpnear_tensor::{Device, Matrix, Result, Vectors};

use super::bits::BitLines;
use super::bytes::{ByteLines, Compact};
use super::products::{BLOCK, FloatLines};
use super::upkeep::{INBOX, knows};
use crate::lists::{Layout, NeighborLists, Sets};
use crate::space::Space;

const ACTIVE: usize = rules::ACTIVE as usize;
const MEMBERS: usize = rules::MEMBERS as usize;
const PAIRS: usize = BLOCK * BLOCK;

/// How many rows ahead of their turn are asked for.
const PREFETCH_ROWS: usize = 2;

pub(super) struct Host<'a> {
    rows: Vectors<'a>,
    space: Space,
    /// By slot: what gives a row unit length when applied twice, under cosine, and else 1.
    roots: Vec<f32>,
    compact: Option<Compact>,
    arch: Arch,
}

/// The row on a line.
#[derive(Clone, Copy)]
struct Member {
    terms: Terms,
    slot: u32,
    hash: u32,
}

const ABSENT: Member =
    Member { terms: Terms { bias: f32::INFINITY, limit: f32::NEG_INFINITY }, slot: NOWHERE, hash: 0 };

enum Lines {
    Floats(FloatLines),
    Bytes(ByteLines),
    Bits(BitLines),
}

/// A thread's rows: those of a set or of a cell, and from line [`MEMBERS`] on the cell's visitors.
struct Tile {
    lines: Lines,
    members: [Member; MEMBERS + ACTIVE],
}

/// What the threads of a join share.
struct Join<'a> {
    host: &'a Host<'a>,
    order: &'a [u32],
    terms: &'a [Terms],
    known: &'a [u32],
    /// Each keeps its best offers in order, so unlike a card's it loses none to a collision.
    inboxes: Vec<Mutex<&'a mut [u64]>>,
    words: usize,
    salt: u32,
}

impl<'a> Host<'a> {
    /// Also gives the terms of the rows in `order`.
    pub fn new(
        device: &Device,
        rows: Vectors<'a>,
        space: Space,
        order: &[u32],
    ) -> Result<(Self, Vec<Terms>)> {
        let describe = |values: &mut Vec<f32>, &row: &u32| {
            widen(rows.element_type(), rows.bytes().host_row(row as usize), values);
            let (root, bias) = match space.metric.form() {
                Form::Angle => match simd::squared_norm(values) {
                    // A zero vector is at 1 from everything, and its place at the origin gives only a half.
                    0.0 => (0.0, 0.5 * space.scale * space.scale),
                    squares => (squares.powf(-0.25) as f32, 0.0),
                },
                Form::Product => {
                    place(&space, 1.0, values);
                    (1.0, (-simd::wide_dot(values, &space.centre) * f64::from(space.scale)) as f32)
                }
                Form::Squares | Form::Gaps | Form::Bits => (1.0, 0.0),
            };
            (root, Terms { bias, limit: f32::INFINITY })
        };
        let (mut roots, mut terms) = (try_vec::<f32>(order.len())?, try_vec::<Terms>(order.len())?);
        order.par_iter().zip(roots.par_iter_mut().zip(&mut terms)).for_each_init(
            || vec![0.0; rows.dim()],
            |values, (row, (root, terms))| (*root, *terms) = describe(values, row),
        );
        let (metric, mut host) =
            (space.metric, Self { rows, space, roots, compact: None, arch: Arch::new() });
        if host.space.precision == Precision::Bytes && !metric.reads_bits() && Compact::is_possible() {
            let read = |slot, values: &mut [f32]| host.read(slot, order, values);
            let (compact, squares) = Compact::new(device, [order.len(), rows.dim()], metric, read)?;
            if metric.has_product_bound() && !metric.is_similarity() {
                terms.iter_mut().zip(squares).for_each(|(terms, square)| terms.bias += 0.5 * square);
            }
            host.compact = Some(compact);
        }
        Ok((host, terms))
    }

    /// A slot's values in the joins' space.
    fn read(&self, slot: usize, order: &[u32], values: &mut [f32]) {
        widen(self.rows.element_type(), self.rows.bytes().host_row(order[slot] as usize), values);
        place(&self.space, self.roots[slot], values);
    }

    fn tile(&self) -> Tile {
        let lines = match &self.compact {
            Some(compact) => Lines::Bytes(compact.lines(MEMBERS + ACTIVE)),
            None if self.space.metric.reads_bits() => {
                Lines::Bits(BitLines::new(MEMBERS + ACTIVE, self.rows.dim()))
            }
            None => Lines::Floats(FloatLines::new(MEMBERS + ACTIVE, self.rows.dim())),
        };
        Tile { lines, members: [ABSENT; MEMBERS + ACTIVE] }
    }

    pub fn join(&self, lists: &mut NeighborLists, sets: &Sets) -> Result<()> {
        let (join, _) = Join::new(self, lists)?;
        let sets = sets.members.host().par_chunks(sets.width).zip(sets.sizes.host());
        sets.filter(|(_, [active, _])| *active > 0).for_each_init(
            || self.tile(),
            |tile, (set, &[active, used])| {
                join.seat(tile, 0, &set[..used.into()], true);
                join.compare(tile, 0..active.into(), used.into());
            },
        );
        Ok(())
    }

    /// Has row `row_of(v)` visit cell `labels[v]`, for each `v`.
    pub fn visit(
        &self,
        lists: &mut NeighborLists,
        labels: &[u32],
        row_of: impl Fn(usize) -> usize + Sync,
        hosts: Option<&Matrix<i64>>,
        mutual: bool,
    ) -> Result<()> {
        let (join, layout) = Join::new(self, lists)?;
        let (groups, most) = (Groups::new(labels, layout.sizes.len())?, layout.most_visited());
        let parties = (0..layout.sizes.len()).flat_map(|cell| groups.members(cell).chunks(ACTIVE));
        try_collect(parties)?.into_par_iter().try_for_each_init(
            || self.tile(),
            |tile, visits| {
                let visitors =
                    Vec::from_iter(visits.iter().map(|&visit| layout.slots.host()[row_of(visit as usize)]));
                join.seat(tile, MEMBERS, &visitors, true);
                let cell = labels[visits[0] as usize] as usize;
                let met = match hosts {
                    Some(hosts) => {
                        Vec::from_iter(hosts.view().host_row(cell).iter().map(|&slot| slot as u32))
                    }
                    None => {
                        let (skipped, length) =
                            visited_part(layout.sizes.host()[cell], most, hash(visits[0], join.salt));
                        let first = layout.starts.host()[cell] + skipped;
                        try_collect(first..first + length)?
                    }
                };
                for residents in met.chunks(MEMBERS) {
                    join.seat(tile, 0, residents, mutual);
                    join.compare(tile, MEMBERS..MEMBERS + visitors.len(), residents.len());
                }
                Ok(())
            },
        )
    }
}

/// Brings a row's values into the space.
fn place(space: &Space, root: f32, values: &mut [f32]) {
    let scale = space.scale;
    simd::vectorized(
        #[inline(always)]
        || {
            for (value, middle) in values.iter_mut().zip(&space.centre) {
                *value = ((*value * root * root - middle) * scale).clamp(-LARGEST_FLOAT, LARGEST_FLOAT);
            }
        },
    );
}

/// The score of each pair, and a bit for each that passes its active row's limit, and then its other row's.
///
/// Few pairs pass, and at random: finding them takes no branch.
#[inline(always)]
fn score(
    sums: &[[f32; BLOCK]; BLOCK],
    factor: f32,
    active: &[Member],
    others: &[Member],
) -> ([f32; PAIRS], u32) {
    let (biases, limits): ([f32; BLOCK], [f32; BLOCK]) =
        (from_fn(|other| others[other].terms.bias), from_fn(|other| others[other].terms.limit));
    let (mut scores, mut bits) = ([[0.0; BLOCK]; BLOCK], [0; BLOCK]);
    for row in 0..BLOCK {
        let Terms { bias, limit } = active[row].terms;
        for other in 0..BLOCK {
            let (score, bit) =
                (sums[row][other] * factor + (bias + biases[other]), 1 << (row * BLOCK + other));
            bits[other] |=
                if score < limit { bit } else { 0 } | if score < limits[other] { bit << PAIRS } else { 0 };
            scores[row][other] = score;
        }
    }
    (bytemuck::cast(scores), bits.into_iter().fold(0, |all, bits| all | bits))
}

impl<'a> Join<'a> {
    fn new(host: &'a Host<'a>, lists: &'a mut NeighborLists) -> Result<(Self, &'a Layout)> {
        let NeighborLists { layout, inboxes, known, terms, words, salt, .. } = lists;
        let (order, inboxes) =
            (layout.order.host(), try_collect(inboxes.host_mut().chunks_exact_mut(INBOX).map(Mutex::new))?);
        Ok((
            Self {
                host,
                order,
                terms: terms.host(),
                known: known.host(),
                inboxes,
                words: *words,
                salt: *salt,
            },
            layout,
        ))
    }

    /// Puts these rows on the lines from `first` on, and nobody on the rest of the last block.
    fn seat(&self, tile: &mut Tile, first: usize, slots: &[u32], takes_offers: bool) {
        let Host { rows, compact, .. } = self.host;
        let bytes = |slot: u32| match compact {
            Some(compact) => compact.row(slot),
            None => rows.bytes().host_row(self.order[slot as usize] as usize),
        };
        tile.members[first..first + slots.len().next_multiple_of(BLOCK)].fill(ABSENT);
        for (index, &slot) in slots.iter().enumerate().filter(|&(_, &slot)| slot != NOWHERE) {
            if let Some(&next) = slots.get(index + PREFETCH_ROWS).filter(|&&next| next != NOWHERE) {
                simd::prefetch(bytes(next));
            }
            match &mut tile.lines {
                Lines::Floats(lines) => self.host.read(
                    slot as usize,
                    self.order,
                    &mut lines.line_mut(first + index)[..rows.dim()],
                ),
                Lines::Bytes(lines) => lines.set(first + index, bytes(slot)),
                Lines::Bits(lines) => lines.set(first + index, bytes(slot)),
            }
            let own = self.terms[slot as usize];
            let terms = if takes_offers { own } else { Terms { bias: own.bias, ..ABSENT.terms } };
            tile.members[first + index] = Member { terms, slot, hash: hash(slot, self.salt) };
        }
    }

    /// Compares the `active` lines with the first `others`. In a set, only pairs in rising order count.
    fn compare(&self, tile: &Tile, active: Range<usize>, others: usize) {
        simd::vectorized(
            #[inline(always)]
            || self.compare_blocks(tile, active, others),
        );
    }

    #[inline(always)]
    fn compare_blocks(&self, tile: &Tile, active: Range<usize>, others: usize) {
        let (metric, in_set) = (self.host.space.metric, active.start == 0);
        let factor = match (metric.form(), &tile.lines) {
            (Form::Gaps | Form::Bits, _) => 1.0,
            (Form::Product, _) | (_, Lines::Bytes(_)) => -1.0,
            (Form::Squares | Form::Angle, _) => 0.5,
        };
        for first_other in (0..others).step_by(BLOCK) {
            for first in active.clone().step_by(BLOCK).take_while(|&first| !in_set || first <= first_other) {
                let sums = match &tile.lines {
                    Lines::Floats(lines) => lines.compare(self.host.arch, metric, first, first_other),
                    Lines::Bytes(lines) => lines.compare(first, first_other),
                    Lines::Bits(lines) => lines.compare(first, first_other),
                };
                let (active, others) =
                    (&tile.members[first..][..BLOCK], &tile.members[first_other..][..BLOCK]);
                let (scores, mut passing) = score(&sums, factor, active, others);
                while passing != 0 {
                    let bit = passing.trailing_zeros() as usize;
                    let (side, pair) = (bit / PAIRS, bit % PAIRS);
                    let members = [&active[pair / BLOCK], &others[pair % BLOCK]];
                    self.offer(members[side].slot, members[1 - side], scores[pair]);
                    passing &= passing - 1;
                }
            }
        }
    }

    /// A pair has the same score wherever it meets, so a repeated offer has the same key.
    #[inline(always)]
    fn offer(&self, to: u32, offered: &Member, score: f32) {
        if !knows(self.known, self.words, to, offered.hash) {
            let key = entry(score, offered.slot);
            let mut inbox = self.inboxes[to as usize].lock().unwrap_or_else(PoisonError::into_inner);
            // Unlike a binary search, a count asks for all of the inbox's cache lines at once. It wraps so
            // that it is vectorised under overflow checks too.
            let place =
                inbox[..INBOX].iter().map(|&held| usize::from(held < key)).fold(0, usize::wrapping_add);
            if inbox.get(place).is_some_and(|&held| held != key) {
                inbox.copy_within(place..INBOX - 1, place + 1);
                inbox[place] = key;
            }
        }
    }
}
