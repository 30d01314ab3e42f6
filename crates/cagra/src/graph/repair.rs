//! Making the rows that no walk could reach reachable. They are few, so the host does it.
//!
//! A lone row gets a link from one of its neighbours. A whole group gets an entry: a link from afar would make it
//! reachable, but no walk would think of following that.

use std::collections::{BTreeSet, HashMap, VecDeque};

use warpnear_kernels::cagra::link::head;
use warpnear_kernels::tensor::key::NOWHERE;
use warpnear_tensor::Result;

use crate::table::{Patch, Table};

/// How many of a lost row's reachable neighbours may be asked to link to it.
const HOSTS: usize = 4;

struct Mender<'a> {
    first: u32,
    /// Of the new rows; `NOWHERE` for those that are still lost.
    parents: &'a mut [u32],
    /// Of the older rows that hosts link to.
    older_parents: HashMap<u32, u32>,
    /// Of the lost rows and their hosts.
    lists: HashMap<u32, Vec<u32>>,
    /// For a host, the rows that it has taken in. They stand in once it is full, as among many identical rows.
    guests: HashMap<u32, VecDeque<u32>>,
}

/// Gives a parent to each row from `first` on that has none, and adds to `entries`. Returns the links to change.
pub(super) fn repair(
    links: &Table<u32>,
    older_parents: &Table<u32>,
    first: usize,
    parents: &mut [u32],
    entries: &mut Vec<u32>,
) -> Result<Patch<u32>> {
    let first = first as u32;
    let lost = Vec::from_iter(
        parents.iter().zip(first..).filter(|(parent, _)| **parent == NOWHERE).map(|(_, row)| row),
    );
    let mut mender = Mender {
        first,
        parents,
        older_parents: HashMap::new(),
        lists: HashMap::new(),
        guests: HashMap::new(),
    };
    mender.fetch(links, &lost)?;
    let hosts = BTreeSet::from_iter(lost.iter().flat_map(|&row| mender.reached_links(row).take(HOSTS)));
    mender.fetch(links, &Vec::from_iter(hosts.iter().copied()))?;
    let older =
        Vec::from_iter(hosts.iter().flat_map(|host| &mender.lists[host]).copied().filter(|&row| row < first));
    mender.older_parents.extend(older.iter().copied().zip(older_parents.read(&older)?));

    let mut changed = BTreeSet::new();
    for row in lost {
        if mender.parent(row) != NOWHERE {
            continue;
        }
        let hosts = Vec::from_iter(mender.reached_links(row).filter(|host| mender.lists.contains_key(host)));
        let is_group = mender.spread(row) > head(links.columns as u32) as usize;
        match hosts.into_iter().filter(|_| !is_group).find_map(|host| mender.take_in(host, row)) {
            Some(parent) => _ = changed.insert(parent),
            None => entries.push(row),
        }
    }
    let values = changed.iter().flat_map(|row| &mender.lists[row]).copied().collect();
    links.patch(&Vec::from_iter(changed), values)
}

impl Mender<'_> {
    fn fetch(&mut self, links: &Table<u32>, rows: &[u32]) -> Result<()> {
        self.lists
            .extend(rows.iter().copied().zip(links.read(rows)?.chunks_exact(links.columns).map(Vec::from)));
        Ok(())
    }

    /// An older row whose parent is not at hand stands for its own.
    fn parent(&self, row: u32) -> u32 {
        match row.checked_sub(self.first) {
            Some(place) => self.parents[place as usize],
            None => self.older_parents.get(&row).copied().unwrap_or(row),
        }
    }

    fn reached_links(&self, row: u32) -> impl Iterator<Item = u32> {
        self.lists[&row].iter().copied().filter(|&link| link != NOWHERE && self.parent(link) != NOWHERE)
    }

    /// Makes a lost row its own parent, and counts the lost rows that this reaches.
    fn spread(&mut self, row: u32) -> usize {
        self.parents[(row - self.first) as usize] = row;
        super::cpu::spread(self.first, self.parents, vec![row], |row| &self.lists[&row])
    }

    /// The place in a row's list that is the least loss: its first padding, or else its last link to another's child.
    fn spare_place(&self, row: u32) -> Option<usize> {
        let list = &self.lists[&row];
        let mut tail = head(list.len() as u32) as usize..list.len();
        list.iter()
            .position(|&link| link == NOWHERE)
            .or_else(|| tail.rfind(|&place| self.parent(list[place]) != row))
    }

    /// Links to `row` from the host or from one of its guests, and returns which.
    fn take_in(&mut self, host: u32, row: u32) -> Option<u32> {
        self.guests.entry(host).or_insert_with(|| [host].into());
        loop {
            let parent = *self.guests[&host].front()?;
            let Some(place) = self.spare_place(parent) else {
                self.guests.get_mut(&host)?.pop_front();
                continue;
            };
            self.lists.get_mut(&parent)?[place] = row;
            self.parents[(row - self.first) as usize] = parent;
            self.guests.get_mut(&host)?.push_back(row);
            return Some(parent);
        }
    }
}
