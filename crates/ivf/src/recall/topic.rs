//! Giving the queries about a new [`Topic`] the effort that it takes, without slowing all others.

use std::sync::Arc;

use warpnear_core::internal::Spare;
use warpnear_index::internal::{AnySearcher, Searcher, Task, Topic, Traits, find_in_batches};
use warpnear_search::internal::{Goal, Scan, Scratch, redo_goal, redone_bytes};
use warpnear_tensor::{Metric, Result, Vectors};

use super::{Plan, Probes};
use crate::Index;

/// Telling the queries apart adds about this share to a search.
const SORTING: f64 = 0.5;

/// A query is about the topic if one of this many nearest lists is the topic's. The first may have none of its rows by chance.
pub(super) const TELLING_LISTS: usize = 3;

/// A [`Topic`] that is yet to be measured, on the rows at these `places`.
pub(super) struct Group {
    pub places: Vec<i64>,
    pub lists: Vec<u32>,
    pub traits: Option<Traits>,
}

/// A topic, and the plan for queries about it.
type TopicPlan = (Arc<Topic>, Plan);

impl Index {
    /// The scan that ranks the centroids as they are for a new row, which under `ip` is by distance too.
    pub(super) fn assigning(&self) -> Scan<'_> {
        let probing = self.model.centroids.probing();
        if probing.metric.is_similarity() { Scan::new(probing.base, Metric::L2) } else { probing }
    }

    /// Beside the usual plan, one for each topic.
    pub(crate) fn topic_plans(&self, task: Task<'_>, (probes, _): &Plan) -> Vec<TopicPlan> {
        let Probes::Measured(efforts, _) = probes else { return Vec::new() };
        efforts.topics().map(|(topic, wider)| (topic.clone(), self.plan_by(task, wider))).collect()
    }

    /// The plan for most of a task's queries, and the topics whose queries are worth their own.
    pub(crate) fn plans(&self, task: Task<'_>) -> Result<(Plan, Vec<TopicPlan>)> {
        let (mut usual, mut apart) = (self.plan(task)?, Vec::new());
        for (topic, wider) in self.topic_plans(task, &usual) {
            let [least, most] = [&usual, &wider]
                .map(|(probes, candidates)| self.cost(probes.typical(task.ranks), *candidates) as f64);
            let lengths = topic.lists.iter().filter_map(|&list| self.lists.lengths().get(list as usize));
            let in_lists = || lengths.map(|&length| f64::from(length)).sum::<f64>() / self.len as f64;
            let share = || {
                (TELLING_LISTS as f64 * in_lists())
                    .min(topic.traits.map_or(1.0, |traits| traits.share.into()))
            };
            if (1.0 + SORTING) * least < most && (1.0 + SORTING) * least + share() * most < most {
                apart.push((topic, wider));
            } else {
                (usual, apart) = (wider, Vec::new());
            }
        }
        Ok((usual, apart))
    }
}

/// A search that does the queries which fall into a topic's lists again.
pub(crate) struct ByTopic<'a> {
    pub index: &'a Index,
    pub task: Task<'a>,
    pub topic: Arc<Topic>,
    pub usual: AnySearcher<'a>,
    pub wider: AnySearcher<'a>,
}

impl Searcher for ByTopic<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        self.usual.most_queries(scratch, k, held + redone_bytes(self.task.queries, k))
    }

    fn ample_queries(&self) -> usize {
        self.usual.ample_queries()
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let (model, traits) = (&self.index.model, self.topic.traits);
        let width = traits.map_or(0, |traits| traits.rank + 1).max(TELLING_LISTS);
        let nearest = self.index.assigning().nearest(scratch, model.rotate(queries, &mut None)?, width)?;
        let (lists, distances) =
            (Spare::from(nearest.ids.to_vec()?), Spare::from(nearest.distances.to_vec()?));
        let is_of_topic = |&list: &i64| self.topic.lists.binary_search(&(list as u32)).is_ok();
        let is_about_it = |&query: &u32| {
            let first = query as usize * width;
            traits.is_none_or(|traits| traits.fit(&distances[first..][..width]))
                && lists[first..][..TELLING_LISTS].iter().any(is_of_topic)
        };
        let chosen = Spare::of(1, (0..queries.rows() as u32).filter(is_about_it));
        if chosen.len() == queries.rows() {
            return find_in_batches(&*self.wider, scratch, queries, goal);
        }
        self.usual.find(scratch, queries, goal.reborrow())?;
        if chosen.is_empty() {
            return Ok(());
        }
        let scratch = scratch.less(chosen.len() * redone_bytes(queries, goal.out.k()));
        redo_goal(queries, &chosen, &mut goal, |queries, goal| {
            find_in_batches(&*self.wider, scratch, queries, goal)
        })
    }
}
