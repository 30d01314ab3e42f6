//! Making the rows that no walk could reach reachable. They are few, so the host does it.
//!
//! A lone row gets a link from one of its neighbours. A whole group gets an entry: a link from afar would make it
//! reachable, but no walk would think of following that.

use std::collections::HashMap;

use warpnear_core::internal::{reserved, try_collect, try_extend, try_reserve};
use warpnear_kernels::cagra::link::head;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::{Patch, Table};
use warpnear_tensor::Result;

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
    /// The rows whose lists have changed, and the older ones whose parents have, with repeats.
    relinked: Vec<u32>,
    adopted: Vec<u32>,
}

/// The changes to a graph's tables.
pub(super) struct Mending {
    pub links: Patch<u32>,
    pub older_parents: Patch<u32>,
}

/// Gives a parent to each row from `first` on that has none, and adds to `entries`.
pub(super) fn repair(
    links: &Table<u32>,
    older_parents: &Table<u32>,
    first: usize,
    parents: &mut [u32],
    entries: &mut Vec<u32>,
) -> Result<Mending> {
    let first = first as u32;
    let lost = try_collect(
        parents.iter().zip(first..).filter(|(parent, _)| **parent == NOWHERE).map(|(_, row)| row),
    )?;
    let mut mender = Mender {
        first,
        parents,
        older_parents: HashMap::new(),
        lists: HashMap::new(),
        relinked: Vec::new(),
        adopted: Vec::new(),
    };
    mender.fetch(links, &lost)?;
    let hosts = distinct(try_collect(lost.iter().flat_map(|&row| mender.reached_links(row).take(HOSTS)))?);
    mender.fetch(links, &hosts)?;
    let older =
        try_collect(hosts.iter().flat_map(|host| &mender.lists[host]).copied().filter(|&row| row < first))?;
    // Each lost row changes at most two lists, and has at most one older row adopted.
    let known = older.len() + lost.len();
    reserved::<[u32; 2]>(mender.older_parents.try_reserve(known), known)?;
    try_reserve(&mut mender.relinked, 2 * lost.len())?;
    try_reserve(&mut mender.adopted, lost.len())?;
    mender.older_parents.extend(older.iter().copied().zip(older_parents.read(&older)?));

    for row in lost {
        if mender.parent(row) != NOWHERE {
            continue;
        }
        let hosts = Vec::from_iter(mender.reached_links(row).filter(|host| mender.lists.contains_key(host)));
        let is_group = mender.spread(row)? > head(links.columns as u32) as usize;
        let is_linked = !is_group
            && (hosts.iter().any(|&host| mender.take_in(host, row).is_some())
                || hosts.first().is_some_and(|&host| mender.splice(host, row).is_some()));
        if !is_linked {
            try_extend(entries, [row])?;
        }
    }
    let [relinked, adopted] = [&mut mender.relinked, &mut mender.adopted].map(std::mem::take).map(distinct);
    let lists = try_collect(relinked.iter().flat_map(|row| &mender.lists[row]).copied())?;
    let adopters = try_collect(adopted.iter().map(|&row| mender.parent(row)))?;
    Ok(Mending {
        links: links.patch(&relinked, lists)?,
        older_parents: older_parents.patch(&adopted, adopters)?,
    })
}

fn distinct(mut rows: Vec<u32>) -> Vec<u32> {
    rows.sort_unstable();
    rows.dedup();
    rows
}

impl Mender<'_> {
    fn fetch(&mut self, links: &Table<u32>, rows: &[u32]) -> Result<()> {
        reserved::<(u32, Vec<u32>)>(self.lists.try_reserve(rows.len()), rows.len())?;
        for (&row, list) in rows.iter().zip(links.read(rows)?.chunks_exact(links.columns)) {
            self.lists.insert(row, try_collect(list.iter().copied())?);
        }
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
    fn spread(&mut self, row: u32) -> Result<usize> {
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

    /// Makes `parent` link to `child` for good, from this place in its list.
    fn link(&mut self, parent: u32, place: usize, child: u32) {
        self.lists.get_mut(&parent).expect("its list was fetched")[place] = child;
        self.relinked.push(parent);
        match child.checked_sub(self.first) {
            Some(place) => self.parents[place as usize] = parent,
            None => {
                self.older_parents.insert(child, parent);
                self.adopted.push(child);
            }
        }
    }

    /// Links from the host to `row`, if it has a place to spare.
    fn take_in(&mut self, host: u32, row: u32) -> Option<()> {
        self.spare_place(host).map(|place| self.link(host, place, row))
    }

    /// Puts `row` between a host that has no place to spare, as among many identical rows, and its last child.
    fn splice(&mut self, host: u32, row: u32) -> Option<()> {
        let last = self.lists[&host].len() - 1;
        let child = self.lists[&host][last];
        let place =
            self.lists[&row].iter().position(|&link| link == child).or_else(|| self.spare_place(row))?;
        self.link(row, place, child);
        self.link(host, last, row);
        Some(())
    }
}
