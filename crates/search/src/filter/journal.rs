//! The places of an index that have changed, so that what it has worked out from a filter can catch up.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use warpnear_core::Result;
use warpnear_core::internal::{try_collect, try_extend};
use warpnear_kernels::search::wanted::REMOVED;

use super::Filter;

/// A journal starts afresh once it has an entry for one row in this many. The passes that follow then cost each change
/// only this many rows.
const ROWS_PER_ENTRY: usize = 16;
const FEWEST_ENTRIES: usize = 1024;

/// What an index has worked out from a filter.
#[derive(Clone)]
pub(super) struct Prepared {
    /// The journal that it follows, and how many of its entries it has seen.
    journal: Weak<()>,
    seen: usize,
    made: Arc<dyn Any + Send + Sync>,
}

/// Each place where a row has come, gone or been replaced. An index that moves all its rows starts a new one.
#[derive(Default)]
pub struct Journal {
    identity: Arc<()>,
    places: Vec<i64>,
    /// The ids that the last few of those have now, which all filters share.
    ids: Mutex<Arc<Vec<i64>>>,
}

/// A place, and whether it now has a row that a filter allows.
pub type Amendment = (i64, bool);

impl Journal {
    /// Notes a change to these places of an index with this many `rows`. It is harmless to name too many.
    pub fn note(&mut self, places: impl IntoIterator<Item = i64>, rows: usize) {
        let (is_followed, most) = (self.is_followed(), (rows / ROWS_PER_ENTRY).max(FEWEST_ENTRIES));
        if is_followed {
            let is_noted = try_extend(&mut self.places, places.into_iter().take(most + 1)).is_ok();
            if is_noted && self.places.len() <= most {
                self.ids = Mutex::default();
                return;
            }
        }
        if is_followed || !self.places.is_empty() {
            *self = Self::default();
        }
    }

    /// Whether any filter follows it. Otherwise changes need no note.
    pub fn is_followed(&self) -> bool {
        Arc::weak_count(&self.identity) > 0
    }

    /// Whether the filter has a `T` that follows this journal.
    pub fn knows<T: Any>(&self, filter: &Filter) -> bool {
        filter.prepared().iter().any(|prepared| self.is_of::<T>(prepared))
    }

    /// What `make` would now work out from a filter, which keeps it.
    ///
    /// If the filter has one that is at most `most_behind` entries old, `amend` brings that up to date, or returns `None`
    /// if it still holds. `ids_at` gives the id at each place, and `REMOVED` where there is no row. All must wait for
    /// their work on a card. The filter keeps the result until the index changes, so queued work may outlive the `Arc`.
    pub fn follow<T: Any + Send + Sync>(
        &self,
        (filter, most_behind): (&Filter, usize),
        ids_at: impl FnOnce(&[i64]) -> Result<Vec<i64>>,
        make: impl FnOnce() -> Result<T>,
        amend: impl FnOnce(&T, &[Amendment]) -> Result<Option<T>>,
    ) -> Result<Arc<T>> {
        let typed = |prepared: &Prepared| Some((prepared.seen, prepared.made.clone().downcast::<T>().ok()?));
        let find = |all: &[Prepared]| all.iter().find(|prepared| self.is_of::<T>(prepared)).and_then(typed);
        let kept = find(&filter.prepared());
        // Without the lock: a thread that waits for rayon may be handed another search with this filter.
        let made = match kept {
            Some((seen, made)) if seen == self.places.len() => return Ok(made),
            Some((seen, made)) if self.places.len() - seen <= most_behind => {
                let (places, ids) = (&self.places[seen..], self.ids_since(seen, ids_at)?);
                let allowed =
                    ids[ids.len() - places.len()..].iter().map(|&id| id != REMOVED && filter.allows(id));
                amend(&made, &try_collect(places.iter().copied().zip(allowed))?)?.map_or(made, Arc::new)
            }
            _ => Arc::new(make()?),
        };
        let mut all = filter.prepared();
        // Another thread was quicker. Its kernels may be reading what it made, so that must not be freed.
        if let Some((_, theirs)) = find(&all).filter(|&(seen, _)| seen == self.places.len()) {
            return Ok(theirs);
        }
        all.retain(|prepared| prepared.journal.strong_count() > 0 && !self.is_of::<T>(prepared));
        all.push(Prepared {
            journal: Arc::downgrade(&self.identity),
            seen: self.places.len(),
            made: made.clone(),
        });
        Ok(made)
    }

    fn is_of<T: Any>(&self, prepared: &Prepared) -> bool {
        prepared.journal.as_ptr() == Arc::as_ptr(&self.identity) && (*prepared.made).is::<T>()
    }

    /// The ids at the places from `first` on, perhaps behind those of earlier ones.
    fn ids_since(
        &self,
        first: usize,
        ids_at: impl FnOnce(&[i64]) -> Result<Vec<i64>>,
    ) -> Result<Arc<Vec<i64>>> {
        let known = self.known_ids().clone();
        if known.len() >= self.places.len() - first {
            return Ok(known);
        }
        // Filters that are ever further behind then share a few reads.
        let ids =
            Arc::new(ids_at(&self.places[first.min(self.places.len().saturating_sub(2 * known.len()))..])?);
        *self.known_ids() = ids.clone();
        Ok(ids)
    }

    fn known_ids(&self) -> MutexGuard<'_, Arc<Vec<i64>>> {
        self.ids.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[test]
fn the_first_of_two_racing_searches_keeps_what_it_made() -> Result<()> {
    let (journal, filter, mut quicker) = (Journal::default(), Filter::allow([1])?, Weak::new());
    let (no_ids, as_it_is) = (|_: &[i64]| Ok(Vec::new()), |_: &&str, _: &[Amendment]| Ok(None));
    let overtaken = || {
        quicker = Arc::downgrade(&journal.follow((&filter, 0), no_ids, || Ok("quicker"), as_it_is)?);
        Ok("slower")
    };
    assert_eq!(*journal.follow((&filter, 0), no_ids, overtaken, as_it_is)?, "quicker");
    assert!(quicker.upgrade().is_some(), "it was freed while the filter lives");
    Ok(())
}
