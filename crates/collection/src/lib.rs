//! Vectors with keys and attributes, in an index that is chosen and kept up for you.
//!
//! ```
//! use warpnear_collection::{Collection, CollectionParams, Condition, Device, Key, MatrixView, Record};
//!
//! let collection = Collection::new(&Device::auto(), 2, &CollectionParams::new())?;
//! let records = [Record::new("near").with("tenant", "a"), Record::new("far").with("tenant", "b")];
//! collection.upsert(records, MatrixView::from_slice(&[0.0f32, 1.0, 9.0, 9.0], [2, 2])?)?;
//! let query = MatrixView::from_slice(&[0.0f32, 0.0], [1, 2])?;
//! let found = collection.search_where(query, 2, &Condition::equals("tenant", "b"))?;
//! assert_eq!(found.keys, [Some(Key::from("far")), None]);
//! # Ok::<(), warpnear_collection::Error>(())
//! ```

mod attribute;
mod catalog;
mod change;
mod collection;
mod condition;
mod encoding;
mod file;
mod filters;
mod layout;
mod lock;
mod params;
mod pool;
mod postings;
mod record;
mod search;
mod upkeep;

pub use attribute::Attribute;
pub use collection::Collection;
pub use condition::{Condition, Where};
pub use params::CollectionParams;
pub use record::{Key, Record, StoredRow};
pub use search::Matches;
#[doc(no_inline)]
pub use warpnear_index::{AddReport, Fact};
#[doc(no_inline)]
pub use warpnear_tensor::{Device, Error, MatrixView, Metric, Result, Vectors};
