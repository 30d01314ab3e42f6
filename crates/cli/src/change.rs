//! `warpnear add` and `warpnear remove`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use warpnear_core::Result;
use warpnear_index::internal::{Repeats, nearest_rows};

use crate::append::{IdsOption, append, refused};
use crate::data_set::DataSet;
use crate::index_file::{Changing, earlier_rows};
use crate::output::print_line;
use crate::{Session, folder, input, progress, usage_error};

/// Add vectors to an index
///
/// Without --ids or --id-column, they are numbered on from all the rows that the index was ever offered, and past every id that it has
/// held. Commands that change one index at once take turns, and one that fails leaves it as it was. A Faiss file keeps its
/// type.
///
/// Example: warpnear add base.index more.npy --ids more-ids.txt --replace
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Add {
    /// The index to change
    index: PathBuf,
    /// The vectors to add, a row each: files, or folders of them
    #[arg(required = true)]
    vectors: Vec<PathBuf>,
    #[command(flatten)]
    naming: IdsOption,
    /// Replace the rows that have these ids; without it, they stay beside the new ones
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    tables: input::Tables,
}

impl Add {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        if self.replace && !self.naming.is_given() {
            usage_error("--replace needs the rows' ids; add --ids or --id-column");
        }
        let files =
            folder::expand(&self.vectors, &Vec::from_iter(self.naming.ids.iter().chain([&self.index])))?;
        let admitted = earlier_rows(&self.index)?;
        let mut rows = DataSet::survey(&files, &self.naming, (&self.tables, &admitted), |_| Ok(()))?;
        let mut file = Changing::open(device, &self.index)?;
        file.earlier.take_waiting(&admitted);
        rows.earlier = file.earlier.clone();
        let index = &mut *file.index;
        let first_id = (!self.naming.is_given()).then(|| index.next_id());
        input::check_length(rows.first_path(), rows.dim, &self.index, index.dim())?;
        let checked = file.earlier.check_stored(false, |queries, k| {
            nearest_rows(index, queries, k, &if self.replace { rows.given_ids()? } else { Vec::new() })
        });
        checked.map_err(|error| refused(rows.first_path(), 0, error))?;
        let [added, replaced] = match self.replace {
            true => rows.feed(usize::MAX, (0, Repeats::Replaced), |rows, ids| {
                index.upsert(rows, ids.0.expect("they are given"))
            })?,
            false => [append(index, &rows)?, 0],
        };
        file.save()?;
        let detail = match first_id {
            Some(id) => format!(", numbered from {id}"),
            None if self.replace => format!(" in place of {}", replaced),
            None => String::new(),
        };
        print_line(format!("added {added} rows{detail}; {} has {}", self.index.display(), file.index.len()))
    }
}

/// Remove the rows that have these ids from an index
///
/// Ids that no row has are ignored. Commands that change one index at once take turns.
///
/// Example: warpnear remove base.index stale.txt
#[derive(clap::Args)]
pub struct Remove {
    /// The index to change
    index: PathBuf,
    /// The ids, as .npy, as text with one a line, or in a table
    ids: PathBuf,
    /// Whether the first line of IDS is a header, where that is unclear
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,
    /// The column of IDS that has the ids, by its name or its position from 1
    #[arg(long, value_name = "NAME")]
    id_column: Option<String>,
}

impl Remove {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        let ids = input::read_ids(&self.ids, self.header, &self.id_column)?.settled(&self.ids, None)?;
        let mut file = Changing::open(device, &self.index)?;
        let removed = progress::spin("removing", || file.index.remove((&ids).into()))?;
        if removed > 0 {
            file.earlier.removed(&ids);
            file.save()?;
        }
        print_line(format!("removed {removed} rows; {} has {}", self.index.display(), file.index.len()))
    }
}
