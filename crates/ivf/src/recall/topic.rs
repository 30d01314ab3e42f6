//! Giving the queries about a new [`Topic`] the effort that it takes, without slowing all others.

use std::sync::Arc;

use warpnear_core::internal::Spare;
use warpnear_index::internal::{AnySearcher, Searcher, Task, Topic, find_in_batches};
use warpnear_search::internal::{Goal, Scan, Scratch, redo_goal, redone_bytes};
use warpnear_tensor::{Metric, Result, Vectors};

use super::{Plan, Probes};
use crate::Index;

/// Telling the queries apart adds about this share to a search.
const SORTING: f64 = 0.5;

/// A query is about the topic if one of this many nearest lists is the topic's. The first may have none of its rows by chance.
pub(super) const TELLING_LISTS: usize = 3;

/// A topic, and the plan for queries about it.
type TopicPlan = (Arc<Topic>, Plan);

impl Index {
    /// The scan that ranks the centroids as they are for a new row, which under `ip` is by distance too.
    pub(super) fn assigning(&self) -> Scan<'_> {
        let probing = self.model.centroids.probing();
        if probing.metric.is_similarity() { Scan::new(probing.base, Metric::L2) } else { probing }
    }

    /// Beside the usual plan, if there is a topic.
    pub(crate) fn topic_plan(&self, task: Task<'_>, (probes, _): &Plan) -> Option<TopicPlan> {
        let Probes::Measured(efforts, _) = probes else { return None };
        efforts.topic().map(|(topic, wider)| (topic.clone(), self.plan_by(task, wider)))
    }

    /// The plan for all of a task's queries, or else for most, with a topic whose queries have their own.
    pub(crate) fn plans(&self, task: Task<'_>) -> Result<(Plan, Option<TopicPlan>)> {
        let usual = self.plan(task)?;
        let Some((topic, wider)) = self.topic_plan(task, &usual) else { return Ok((usual, None)) };
        let [least, most] = [&usual, &wider]
            .map(|(probes, candidates)| self.cost(probes.typical(task.ranks), *candidates) as f64);
        let lengths = topic.lists.iter().filter_map(|&list| self.lists.lengths().get(list as usize));
        let share = || lengths.map(|&length| f64::from(length)).sum::<f64>() / self.len as f64;
        let pays = (1.0 + SORTING) * least < most
            && (1.0 + SORTING) * least + TELLING_LISTS as f64 * share() * most < most;
        Ok(if pays { (usual, Some((topic, wider))) } else { (wider, None) })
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
        let model = &self.index.model;
        let nearest =
            self.index.assigning().nearest(scratch, model.rotate(queries, &mut None)?, TELLING_LISTS)?;
        let lists = Spare::from(nearest.ids.to_vec()?);
        let is_of_topic = |&list: &i64| self.topic.lists.binary_search(&(list as u32)).is_ok();
        let each = (0..).zip(lists.chunks(TELLING_LISTS));
        let chosen =
            Spare::of(1, each.filter(|(_, own)| own.iter().any(is_of_topic)).map(|(query, _)| query));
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
