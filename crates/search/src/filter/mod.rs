//! Sets of ids that restrict a search.

mod addresses;
mod each;
mod journal;
mod set;

use std::borrow::Borrow;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Result};
use warpnear_kernels::search::id_set::IdSet;

pub use self::addresses::AddressMap;
pub use self::each::Filters;
use self::journal::Prepared;
pub use self::journal::{Amendment, Journal};
use self::set::Set;
pub use self::set::set_bits;

/// The ids that a search may return. Make it once and give it to the parameters of any number of searches.
///
/// It works with every index on every device, and clones are cheap. It keeps what its first search of an index
/// prepares, and follows the index's changes, so later searches start at once.
///
/// ```
/// use warpnear_search::{Device, Filter, MatrixView, exact};
///
/// let base = MatrixView::from_slice(&[0.0f32, 1.0, 2.0, 3.0], [4, 1])?;
/// let params = exact::SearchParams::new().filter(&Filter::deny([0, 2])?);
/// let found = exact::search(&Device::auto(), base, base.slice_rows(0..1)?, 3, &params)?;
/// assert_eq!(found.ids.to_vec()?, [1, 3, -1]);
/// # Ok::<(), warpnear_search::Error>(())
/// ```
#[derive(Clone)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(into = "Named", try_from = "Named")
)]
pub struct Filter(Arc<Shared>);

struct Shared {
    set: Set,
    /// The set's words on each card that has used it.
    copies: Mutex<Vec<Buffer<u64>>>,
    prepared: Mutex<Vec<Prepared>>,
}

impl Filter {
    /// Allows only these ids. Repeats, and ids that no row has, do no harm.
    pub fn allow(ids: impl IntoIterator<Item: Borrow<i64>>) -> Result<Self> {
        Self::new(ids, false)
    }

    /// Allows all ids but these.
    pub fn deny(ids: impl IntoIterator<Item: Borrow<i64>>) -> Result<Self> {
        Self::new(ids, true)
    }

    /// Allows every id.
    pub fn all() -> Self {
        Self::of(Set::of_bits(vec![0], 0, 0, true))
    }

    /// Allows the ids that both allow.
    pub fn and(&self, other: &Self) -> Result<Self> {
        self.meet(other, false)
    }

    /// Allows the ids that either allows.
    pub fn or(&self, other: &Self) -> Result<Self> {
        self.meet(other, true)
    }

    /// Allows the ids that this one does not.
    pub fn not(&self) -> Result<Self> {
        Self::new(self.0.set.ids(), !self.denies())
    }

    /// The ids that both allow or, if `denies`, all but those that both deny.
    fn meet(&self, other: &Self, denies: bool) -> Result<Self> {
        let listing = [self, other].into_iter().filter(|filter| filter.denies() == denies);
        match listing.min_by_key(|filter| filter.named()) {
            Some(shorter) => {
                let is_shared = |&id: &i64| self.allows(id) != denies && other.allows(id) != denies;
                Self::new(shorter.0.set.ids().filter(is_shared), denies)
            }
            None => Self::new(self.0.set.ids().chain(other.0.set.ids()), !denies),
        }
    }

    /// A filter that names these ids or does not, as each says, and otherwise those of this one.
    #[doc(hidden)]
    pub fn amended(&self, changes: &[Amendment]) -> Result<Self> {
        self.0.set.amended(changes).map(Self::of)
    }

    /// Takes over what `older` has prepared. The two may differ only in ids whose rows have changed since `older` was
    /// last searched with, in every index that it has met.
    #[doc(hidden)]
    #[must_use]
    pub fn succeeding(self, older: &Self) -> Self {
        let inherited = older.prepared().clone();
        *self.prepared() = inherited;
        self
    }

    fn new(ids: impl IntoIterator<Item: Borrow<i64>>, denies: bool) -> Result<Self> {
        Set::new(&set::collect(ids.into_iter().map(|id| *id.borrow()))?, denies).map(Self::of)
    }

    /// Allows those of the numbers `0..rows` whose bits are set.
    #[doc(hidden)]
    pub fn of_bits(bits: Vec<u64>, rows: usize) -> Self {
        Self::of(Set::of_bits(bits, 0, rows.saturating_sub(1) as u64, false))
    }

    fn of(set: Set) -> Self {
        Self(Arc::new(Shared { set, copies: Mutex::default(), prepared: Mutex::default() }))
    }

    /// Whether a row with this id may be returned.
    #[inline]
    pub fn allows(&self, id: i64) -> bool {
        self.0.set.allows(id)
    }

    /// Whether the two are clones of one filter.
    #[doc(hidden)]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the ids that it names are the forbidden ones.
    #[doc(hidden)]
    pub fn denies(&self) -> bool {
        self.0.set.shape.denies
    }

    #[doc(hidden)]
    pub fn allows_all(&self) -> bool {
        self.denies() && self.named() == 0
    }

    /// The ids that were named, in no particular order.
    #[doc(hidden)]
    pub fn named_ids(&self) -> Result<Vec<i64>> {
        set::collect(self.0.set.ids())
    }

    /// How many distinct ids were named.
    #[doc(hidden)]
    pub fn named(&self) -> usize {
        self.0.set.len()
    }

    /// How many of the ids `0..rows` are allowed.
    #[doc(hidden)]
    pub fn allowed_below(&self, rows: usize) -> usize {
        let named = self.0.set.count_below(rows);
        if self.0.set.shape.denies { rows - named } else { named }
    }

    /// The allowed ones of the ids `0..rows`, ascending.
    #[doc(hidden)]
    pub fn rows_below(&self, rows: usize) -> Result<Vec<i64>> {
        if self.0.set.shape.denies {
            return set::collect((0..rows as i64).filter(|&row| self.allows(row)));
        }
        let mut allowed = set::collect(self.0.set.ids().filter(|&id| (id as u64) < rows as u64))?;
        allowed.sort_unstable();
        Ok(allowed)
    }

    /// The field of a job on a card. It is valid while this filter lives.
    #[doc(hidden)]
    pub fn on(&self, device: &Device) -> Result<IdSet> {
        let Shared { set, copies, .. } = &*self.0;
        let mut copies = copies.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(copy) = copies.iter().find(|copy| copy.device() == device) {
            return Ok(IdSet { words: copy.global(), shape: set.shape });
        }
        let copy = Buffer::from_slice(device, &set.words)?;
        // Other threads' streams will read it.
        device.synchronize()?;
        let words = copy.global();
        copies.push(copy);
        Ok(IdSet { words, shape: set.shape })
    }

    fn prepared(&self) -> MutexGuard<'_, Vec<Prepared>> {
        self.0.prepared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A filter as serde sees it: `{"allow": [1, 2]}` in JSON.
#[cfg(feature = "serde")]
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Named {
    Allow(Vec<i64>),
    Deny(Vec<i64>),
}

#[cfg(feature = "serde")]
impl From<Filter> for Named {
    fn from(filter: Filter) -> Self {
        let ids = filter.0.set.ids().collect();
        if filter.0.set.shape.denies { Self::Deny(ids) } else { Self::Allow(ids) }
    }
}

#[cfg(feature = "serde")]
impl TryFrom<Named> for Filter {
    type Error = warpnear_core::Error;

    fn try_from(named: Named) -> Result<Self> {
        match named {
            Named::Allow(ids) => Self::allow(ids),
            Named::Deny(ids) => Self::deny(ids),
        }
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.0.set.shape.denies { "denies" } else { "allows" };
        write!(formatter, "Filter({verb} {} ids)", self.named())
    }
}
