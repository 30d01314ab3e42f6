//! The links of an HNSW index.

use std::borrow::Cow;

use warpnear_cagra::internal::{DEGREES, NO_LINK};
use warpnear_core::internal::{try_collect, try_reserve};
use warpnear_store::internal::damaged;
use warpnear_tensor::Result;

use super::cursor::{Cursor, Header, Tag, agree};
use crate::numbers::EF_CONSTRUCTION;

/// A level of up to this many times √n rows is small enough for every search to start from all of them.
const MOST_ENTRIES: usize = 4;

/// A row's links, level after level, start at its offset.
pub struct Graph<'a> {
    /// How many places a row has below each level.
    room: Cow<'a, [u32]>,
    /// How many levels each row is on.
    levels: Cow<'a, [u32]>,
    offsets: Cow<'a, [u64]>,
    links: &'a [[u8; 4]],
    /// Its `efSearch`.
    pub width: usize,
    construction_width: i32,
}

impl<'a> Graph<'a> {
    /// What follows `tag` up to the index that has its rows, if that is the tag of a graph.
    pub fn read(cursor: &mut Cursor<'a>, tag: Tag) -> Result<Option<(Header, Self)>> {
        // Graphs that came from a GPU say how they choose the starts of a search.
        let seeding_bytes = match &tag {
            b"IHNf" | b"IHNs" | b"IHNp" => 0,
            b"IHNc" => 6,
            b"IHc2" => 10,
            _ => return Ok(None),
        };
        let header = cursor.header()?;
        cursor.bytes(seeding_bytes, 1)?;
        let _odds_of_each_level = cursor.array_bytes::<f64>()?;
        let (room, levels, offsets) = (cursor.array()?, cursor.array()?, cursor.array()?);
        let (links, _) = cursor.array_bytes::<i32>()?.as_chunks();
        let [_entry, _top_level, construction_width, width, _] = cursor.value::<[i32; 5]>()?;
        let graph = Self { room, levels, offsets, links, width: width.max(1) as usize, construction_width };
        graph.check(header.rows).map(|()| Some((header, graph)))
    }

    fn check(&self, rows: usize) -> Result<()> {
        let Self { room, levels, offsets, links, .. } = self;
        agree("the number of the graph's rows", levels.len(), rows)?;
        agree("the number of the graph's offsets", offsets.len(), rows + 1)?;
        let fits = |(ends, &levels): (&[u64], &u32)| {
            let room = room.get(levels as usize).filter(|_| levels > 0);
            room.is_some_and(|&room| ends[1].checked_sub(ends[0]) == Some(room.into()))
        };
        let is_whole = room.len() > 1 && room.is_sorted() && offsets[rows] == links.len() as u64;
        match is_whole && offsets.windows(2).zip(levels.iter()).all(fits) {
            true => Ok(()),
            false => Err(damaged("the graph's offsets do not suit its levels")),
        }
    }

    /// The room for a row's links on the lowest level, within what CAGRA allows.
    pub fn degree(&self) -> usize {
        (self.room[1] as usize).clamp(*DEGREES.start(), *DEGREES.end())
    }

    /// The lowest level among the `kept` rows, which ascend, by their places: distinct others for each, and padding.
    pub fn links(&self, kept: &[u32]) -> Result<Vec<u32>> {
        let (rows, degree, mut all) = (self.levels.len(), self.degree(), Vec::new());
        try_reserve(&mut all, kept.len() * degree)?;
        for &row in kept {
            let (start, own) = (all.len(), &self.links[self.offsets[row as usize] as usize..]);
            let own = own[..degree.min(self.room[1] as usize)].iter().map(|&link| u32::from_le_bytes(link));
            for link in own.take_while(|&link| link != NO_LINK).filter(|&link| link != row) {
                if link as usize >= rows {
                    return Err(damaged(format!("row {row} of its graph links to row {link} of {rows}")));
                }
                let place = if kept.len() == rows { Ok(link as usize) } else { kept.binary_search(&link) };
                let new = place.ok().map(|place| place as u32).filter(|place| !all[start..].contains(place));
                all.extend(new);
            }
            all.resize(start + degree, NO_LINK);
        }
        Ok(all)
    }

    /// The places among the `kept` rows of those on the lowest upper level that is small, or whose rows all fit in one
    /// list, as those of our own export do.
    pub fn entries(&self, kept: &[u32]) -> Result<Vec<u32>> {
        let mut on_level = try_collect(0..kept.len() as u32)?;
        for (level, room) in (1..).zip(self.room[1..].windows(2)) {
            on_level.retain(|&place| self.levels[kept[place as usize] as usize] > level);
            if on_level.len() <= (MOST_ENTRIES * kept.len().isqrt()).max((room[1] - room[0]) as usize + 1) {
                return Ok(on_level);
            }
        }
        Ok(Vec::new())
    }

    /// What it sets that CAGRA has no use for.
    pub fn note(&self) -> Option<String> {
        (self.construction_width != EF_CONSTRUCTION).then(|| {
            let width = self.construction_width;
            format!("left out its efConstruction of {width}: rows that are added here are linked as in CAGRA")
        })
    }
}
