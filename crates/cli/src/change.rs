//! `warpnear add` and `warpnear remove`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use warpnear_core::Result;
use warpnear_io::ReadParams;

use crate::append::{IdsOption, append, refused};
use crate::index_file::Changing;
use crate::output::print_line;
use crate::{Session, input, progress};

/// Add vectors to an index
///
/// Without --ids, they are numbered on from all the rows that the index was ever offered, and past every id that it has
/// held. Commands that change one index at once take turns, and one that fails leaves it as it was. A Faiss file keeps its
/// type.
///
/// Example: warpnear add base.index more.npy --ids more-ids.txt --replace
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Add {
    /// The index to change
    index: PathBuf,
    /// The vectors to add, a row each
    vectors: PathBuf,
    #[command(flatten)]
    naming: IdsOption,
    /// Replace the rows that have these ids; without it, they stay beside the new ones
    #[arg(long, requires = "ids")]
    replace: bool,
    #[command(flatten)]
    tables: input::Tables,
}

impl Add {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        let vectors = input::open(&self.vectors, &self.tables)?;
        let rows = vectors.vectors();
        let ids = self.naming.read(&self.vectors, rows.rows(), &self.tables)?;
        let mut file = Changing::open(device, &self.index)?;
        let index = &mut *file.index;
        let first_id = ids.is_none().then(|| index.next_id());
        input::check_dim(&self.vectors, rows, &self.index, index.dim())?;
        let report = match &ids {
            Some(ids) if self.replace => progress::spin("replacing", || index.upsert(rows, ids.into()))
                .map_err(|error| refused(&self.vectors, 0, error))?,
            _ => append(index, &self.vectors, rows, ids.as_deref())?,
        };
        input::warn_of_rows(&self.vectors, &report.skipped, rows.rows(), "they are skipped");
        file.save()?;
        let detail = match first_id {
            Some(id) => format!(", numbered from {id}"),
            None if self.replace => format!(" in place of {}", report.replaced),
            None => String::new(),
        };
        print_line(format!(
            "added {} rows{detail}; {} has {}",
            report.added,
            self.index.display(),
            file.index.len()
        ))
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
    /// The ids, as .npy or as text with one a line
    ids: PathBuf,
    /// Whether the first line of IDS is a header, where that is unclear
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,
}

impl Remove {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        let params = self.header.into_iter().fold(ReadParams::new(), ReadParams::header);
        let ids = warpnear_io::read_ids_with(&self.ids, &params)?;
        let mut file = Changing::open(device, &self.index)?;
        let removed = progress::spin("removing", || file.index.remove((&ids).into()))?;
        if removed > 0 {
            file.save()?;
        }
        print_line(format!("removed {removed} rows; {} has {}", self.index.display(), file.index.len()))
    }
}
