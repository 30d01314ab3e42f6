//! The rows that have each value of each attribute.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use roaring::{MultiOps, RoaringBitmap};

use crate::attribute::Term;
use crate::condition::{Clause, Test};
use crate::{Attribute, Condition, Record};

/// By name. An attribute that no row has is absent.
#[derive(Clone, Default)]
pub(crate) struct Postings(BTreeMap<Arc<str>, Field>);

#[derive(Clone, Default)]
struct Field {
    present: RoaringBitmap,
    terms: BTreeMap<Term, Slots>,
}

/// Values such as times are mostly a single row's.
#[derive(Clone)]
enum Slots {
    One(u32),
    Many(Box<RoaringBitmap>),
}

impl Postings {
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.keys()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Also has the record share its names and text with the other rows.
    pub fn insert(&mut self, slot: u32, record: &mut Record) {
        record.attributes.shrink_to_fit();
        for (name, attribute) in &mut record.attributes {
            let field = self.0.entry(name.clone());
            *name = field.key().clone();
            let Field { present, terms } = field.or_default();
            present.insert(slot);
            let values = if let Attribute::List(values) = attribute {
                values
            } else {
                std::slice::from_mut(attribute)
            };
            for value in values {
                match terms.entry(Term::of(value).expect("the record was checked")) {
                    Entry::Vacant(entry) => _ = entry.insert(Slots::One(slot)),
                    Entry::Occupied(mut entry) => {
                        if let Term::Text(text) = entry.key() {
                            *value = Attribute::Text(text.clone());
                        }
                        match entry.get_mut() {
                            Slots::Many(slots) => _ = slots.insert(slot),
                            &mut Slots::One(other) => {
                                _ = entry.insert(Slots::Many(Box::new([other, slot].into())))
                            }
                        }
                    }
                }
            }
        }
    }

    pub fn remove(&mut self, slot: u32, record: &Record) {
        for (name, attribute) in record.attributes() {
            let Field { present, terms } = self.0.get_mut(name).expect("the record was inserted");
            for term in attribute.terms() {
                // A list may repeat a value.
                let Entry::Occupied(mut entry) = terms.entry(term) else { continue };
                let is_last = match entry.get_mut() {
                    Slots::One(only) => *only == slot,
                    Slots::Many(slots) => slots.remove(slot) && slots.is_empty(),
                };
                if is_last {
                    entry.remove();
                }
            }
            if present.remove(slot) && present.is_empty() {
                self.0.remove(name);
            }
        }
    }

    /// The slots of the rows that pass. `all` gives those of every row.
    pub fn passing(&self, condition: &Condition, all: &dyn Fn() -> RoaringBitmap) -> RoaringBitmap {
        match condition.test() {
            Test::Attribute { name, clause, is_met } => {
                let meeting = self.0.get(name).map(|field| field.meeting(clause)).unwrap_or_default();
                if *is_met { meeting } else { all() - meeting }
            }
            Test::All(inner) => {
                inner.iter().map(|inner| self.passing(inner, all)).reduce(|a, b| a & b).unwrap_or_else(all)
            }
            Test::Any(inner) => {
                inner.iter().fold(RoaringBitmap::new(), |any, inner| any | self.passing(inner, all))
            }
            Test::Not(inner) => all() - self.passing(inner, all),
            Test::Invalid(_) => RoaringBitmap::new(),
        }
    }
}

impl Field {
    fn meeting(&self, clause: &Clause) -> RoaringBitmap {
        let (bound, side, or_equal) = match clause {
            Clause::Present => return self.present.clone(),
            Clause::OneOf(terms) => {
                return union(terms.iter().filter_map(|term| self.terms.get_key_value(term)));
            }
            Clause::Beyond { bound, side, or_equal } => (bound, side, *or_equal),
        };
        let end = if or_equal { Included(bound) } else { Excluded(bound) };
        let is_like = |(term, _): &(&Term, &Slots)| term.is_like(bound);
        match side.is_gt() {
            true => union(self.terms.range((end, Unbounded)).take_while(is_like)),
            false => union(self.terms.range((Unbounded, end)).rev().take_while(is_like)),
        }
    }
}

fn union<'a>(terms: impl Iterator<Item = (&'a Term, &'a Slots)>) -> RoaringBitmap {
    let (mut single, mut many) = (Vec::new(), Vec::new());
    for (_, slots) in terms {
        match slots {
            Slots::One(slot) => single.push(*slot),
            Slots::Many(slots) => many.push(&**slots),
        }
    }
    single.sort_unstable();
    many.union() | RoaringBitmap::from_iter(single)
}
