//! Rows in tight families of more than [`LEFT_OUT`], such as the frames of a video.
//!
//! A query may be one more member of such a family, or belong to none. The curves are of the first kind, and the second
//! needs far more. Its nearest row gives it away, and it is then searched again.

use warpnear_core::internal::Spare;
use warpnear_search::internal::{Goal, Picked, Scratch, redo, redone_bytes};
use warpnear_store::internal::{Fields, Writer};

use super::sample::{LEFT_OUT, is_jump};
use crate::search::{AnySearcher, Effort, Searcher, Task, any_searcher, find_in_batches};
use crate::{Index, Metric, NeighborsMut, Result, Vectors};

/// Where fewer than one row in this many has a family, the curves are nearly those of a stranger too.
const COMMON: usize = 4;

/// One family in this many may be larger, or have nearer strangers, than is allowed for.
const UNUSUAL: usize = 10;

/// A stranger gets the effort for this many families' worth of ranks. A stored row's own family is then a small part of them.
const FAMILIES: usize = 4;

/// A walk that may have missed a family is first tried again this much more widely.
const WIDENING: usize = 4;

/// So few results come from a card sooner than it picks the first of each.
const FEW_RESULTS: usize = 16 << 10;

/// A row's family, or what holds for nearly all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Family {
    size: usize,
    /// A distance between its members and the other rows.
    rim: f32,
}

impl Family {
    /// That of a stored row with these distances to its `nearest` rows, and to its nearest among one row in `stride`.
    pub fn around(metric: Metric, nearest: &[f32], (thinned, stride): (&[f32], usize)) -> Option<Self> {
        let (&first, &last) = nearest.first().zip(nearest.last())?;
        let beyond = thinned.iter().skip_while(|&&distance| metric.sign() * (distance - last) <= 0.0);
        let mut inside = *nearest.get(LEFT_OUT)?;
        for (step, &next) in nearest[LEFT_OUT + 1..].iter().chain(beyond).enumerate() {
            if next.is_finite() && is_jump(metric, first, [inside, next]) {
                let end = LEFT_OUT + 1 + step;
                let size = end + end.saturating_sub(nearest.len()) * stride;
                return Some(Self { size, rim: inside.midpoint(next) });
            }
            inside = next;
        }
        None
    }

    /// What to allow for, given the family of each row of a sample.
    pub fn typical(metric: Metric, sample: &[Option<Self>]) -> Option<Self> {
        let mut found = Vec::from_iter(sample.iter().flatten().copied());
        if COMMON * found.len() < sample.len().max(1) {
            return None;
        }
        let at = found.len() / UNUSUAL;
        let size = found.select_nth_unstable_by(at, |a, b| b.size.cmp(&a.size)).1.size;
        let nearer = |a: &Self, b: &Self| (metric.sign() * a.rim).total_cmp(&(metric.sign() * b.rim));
        Some(Self { size, rim: found.select_nth_unstable_by(at, nearer).1.rim })
    }

    pub(super) fn write(self, out: &mut Writer<'_>, name: &str) -> Result<()> {
        out.array(name, &[self.size as u32, self.rim.to_bits()])
    }

    pub(super) fn read(fields: &Fields<'_>, name: &str) -> Result<Option<Self>> {
        let words = fields.find(name).map(|_| fields.matrix::<u32>(name, [1, 2])).transpose()?;
        Ok(words.map(|words| Self { size: words[0] as usize, rim: f32::from_bits(words[1]) }))
    }
}

/// The index's searcher for the nearest rows of a task, which also looks after strangers if it has to reach a recall.
pub(crate) fn searcher<'a>(index: &'a dyn Index, task: Task<'a>) -> Result<AnySearcher<'a>> {
    let members = index.searcher(task)?;
    Ok(match family(index, task)? {
        Some(family) => any_searcher(Mixed { index, task, members, family }),
        None => members,
    })
}

/// The family that the task's queries may be strangers to.
fn family(index: &dyn Index, task: Task<'_>) -> Result<Option<Family>> {
    let is_measured = match task.effort {
        Effort::Default => index.own_setting().is_none(),
        Effort::Recall(recall) => recall < 1.0,
        Effort::Fixed(_) => false,
    };
    Ok(if is_measured && index.calibration().is_some() {
        index.efforts()?.family(task.ranks, task.effort.recall())
    } else {
        None
    })
}

/// A search for members and strangers.
struct Mixed<'a> {
    index: &'a dyn Index,
    task: Task<'a>,
    members: AnySearcher<'a>,
    family: Family,
}

impl Searcher for Mixed<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        self.members.most_queries(scratch, k, held + 2 * redone_bytes(self.task.queries, k))
    }

    fn ample_queries(&self) -> usize {
        self.members.ample_queries()
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let &Self { index, task, family, .. } = self;
        let search = |task: Task<'_>, queries: Vectors<'_>, out: NeighborsMut<'_>| {
            find_in_batches(&*index.searcher(task)?, scratch, queries, Goal::nearest(out))
        };
        // The ranks of a stored row's own family are never missed.
        let miss = (1.0 - task.effort.recall()) * (1.0 - 1.0 / FAMILIES as f64);
        let (ranks, effort) = (task.ranks + FAMILIES * family.size, Effort::Recall(1.0 - miss));
        let as_strangers = |queries: Vectors<'_>, out: NeighborsMut<'_>| {
            search(Task { ranks, effort, ..task }, queries, out)
        };

        self.members.find(scratch, queries, goal.reborrow())?;
        redo(queries, &self.strangers(&goal.out)?, &mut goal.out, |queries, mut out| {
            let Some(width) = self.second_width()? else { return as_strangers(queries, out) };
            search(Task { effort: Effort::Fixed(width), ..task }, queries, out.slice(0..queries.rows()))?;
            redo(queries, &self.strangers(&out)?, &mut out, as_strangers)
        })
    }
}

impl Mixed<'_> {
    /// The queries whose nearest row is outside every family.
    fn strangers(&self, found: &NeighborsMut<'_>) -> Result<Vec<u32>> {
        let (firsts, count) = (found.distances().slice_columns(0..1)?, found.queries());
        let all = Spare::of(count, 0..count as u32);
        let nearest = Spare::from(match count * found.k() <= FEW_RESULTS {
            true => firsts.to_vec()?,
            false => Picked::new(firsts.into(), &all)?.to_floats()?,
        });
        let sign = self.index.metric().sign();
        Ok(all
            .iter()
            .copied()
            .filter(|&query| sign * (nearest[query as usize] - self.family.rim) > 0.0)
            .collect())
    }

    /// A narrow beam misses some members' families, and those look like strangers. This one finds most, for little.
    fn second_width(&self) -> Result<Option<usize>> {
        let Self { index, task, family, .. } = self;
        if !index.knob().is_some_and(|knob| knob.is_beam) || task.is_filtered() {
            return Ok(None);
        }
        let width =
            index.effort_for(task.ranks, task.effort.recall())?.map(|width| WIDENING * width.max(task.k));
        Ok(width.filter(|&width| width <= family.size))
    }
}
