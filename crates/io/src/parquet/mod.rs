//! Parquet files: a column of lists or of Spark ML's vectors, or a column for each dimension.

mod pandas;
mod source;
mod spark;
mod values;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::ColumnDescPtr;

use self::pandas::{FrameIndex, NamedRange};
use self::source::Source;
use self::values::{kind_of, may_spell_ids};
use crate::Parsed;
use crate::content::Shared;
use crate::number::Number;
use crate::params::{ReadParams, Wanted};
use crate::table::{Column, Kind, Role, Table, quoted};

pub struct File {
    source: Arc<Source>,
    metadata: ParquetMetaData,
    index: FrameIndex,
}

fn unreadable(error: ParquetError) -> String {
    format!("it is damaged, cut short or beyond this reader ({error}); copy or save it again")
}

/// The library asserts some of what a damaged file can break.
fn guarded<T>(read: impl FnOnce() -> Parsed<T>) -> Parsed<T> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err("it is damaged; copy or save it again".into()))
}

impl File {
    pub fn open(content: Shared) -> Parsed<Self> {
        let source = Arc::new(Source::new(content));
        let metadata =
            guarded(|| ParquetMetaDataReader::new().parse_and_finish(&*source).map_err(unreadable))?;
        let file = Self { source, metadata, index: FrameIndex::default() };
        let index =
            FrameIndex::of(file.metadata.file_metadata(), file.rows(0..file.metadata.num_row_groups()));
        Ok(Self { index: index.unwrap_or_default(), ..file })
    }

    /// How many values each group of rows has.
    pub fn groups(&self) -> Vec<usize> {
        let groups = self.metadata.row_groups().iter();
        let values = groups.map(|group| group.columns().iter().map(|chunk| chunk.num_values() as usize));
        values.map(|values| values.fold(0, usize::saturating_add)).collect()
    }

    /// The groups' own counts hold: some writers leave that of the whole file at 0.
    fn rows(&self, groups: Range<usize>) -> usize {
        self.metadata.row_groups()[groups]
            .iter()
            .map(|group| group.num_rows() as usize)
            .fold(0, usize::saturating_add)
    }

    fn leaves(&self) -> &[ColumnDescPtr] {
        self.metadata.file_metadata().schema_descr().columns()
    }

    pub fn read(&self, groups: Range<usize>, params: &ReadParams) -> Parsed<Option<Table>> {
        let read = || match &self.index.range {
            Some(range) => self.read_beside(range, groups.clone(), params),
            None => self.read_leaves(groups.clone(), params),
        };
        (self.rows(groups.clone()) > 0).then(|| guarded(read)).transpose()
    }

    /// A range gives ids only when it is named, and a column of that name comes first: a table that was sorted after
    /// pandas made it still has the old range.
    fn read_beside(&self, range: &NamedRange, groups: Range<usize>, params: &ReadParams) -> Parsed<Table> {
        let mut ids = Column::new(self.leaves().len(), Some(range.name.clone()));
        let what = format!("the data frame's index {}", quoted(&range.name));
        let is_called =
            |name: &str| params.id_column.as_ref().is_some_and(|given| given.eq_ignore_ascii_case(name));
        if !is_called(&range.name) || self.columns(|_| true).iter().any(|column| is_called(column.text())) {
            let may_be_meant = ids.role == Role::Id && params.id_column.is_none();
            if may_be_meant && params.wanted == Wanted::Ids {
                return Err(format!("{what} or a column may have the ids; name the one with --id-column"));
            }
            let mut table = self.read_leaves(groups, params)?;
            table
                .notes
                .extend((may_be_meant && params.columns.is_none()).then(|| format!("left out {what}")));
            return Ok(table);
        }
        let mut table = match params.wanted {
            Wanted::Ids => Table { columns: Vec::new(), kept: Vec::new(), id: None, notes: Vec::new() },
            _ => self.read_leaves(groups.clone(), &ReadParams { id_column: None, ..params.clone() })?,
        };
        let (first, rows) = (self.rows(0..groups.start), self.rows(groups.clone()));
        if self.leaves().is_empty() || self.slots(0, groups)? < rows {
            return Err(format!("it is damaged: it has fewer than its {rows} rows; copy it again"));
        }
        (first..first.saturating_add(rows)).for_each(|row| ids.push(("row", row), Ok(&[range.at(row)])));
        table
            .notes
            .push(format!("took the ids from {what}, which pandas recorded as a range from {}", range.start));
        table.id = Some(table.columns.len());
        table.columns.push(ids);
        Ok(table)
    }

    fn read_leaves(&self, groups: Range<usize>, params: &ReadParams) -> Parsed<Table> {
        let id = self.id_place(params)?;
        let mut columns = self.columns(|at| Some(at) == id);
        // Only their values can tell dimensions from labels.
        let is_open = params.columns.is_none() && params.wanted != Wanted::Ids;
        if is_open && columns.iter().all(|column| column.kind != Kind::Lists) {
            let mut plain = columns.iter_mut().filter(|column| column.kind != Kind::Other);
            plain.try_for_each(|column| self.fill(column, groups.clone()))?;
        }
        let mut table = Table::choose(columns, params, Vec::new())?;
        Vec::from_iter(table.chosen())
            .into_iter()
            .try_for_each(|at| self.fill(&mut table.columns[at], groups.clone()))?;
        Ok(table)
    }

    /// Which column has the ids, if any are wanted.
    fn id_place(&self, params: &ReadParams) -> Parsed<Option<usize>> {
        if params.id_column.is_none() && params.wanted != Wanted::Ids {
            return Ok(None);
        }
        let ids_alone = ReadParams { wanted: Wanted::Ids, ..params.clone() };
        Ok(Table::choose(self.columns(|_| true), &ids_alone, Vec::new())?.id)
    }

    /// One for each leaf of the schema, without its values. Text and decimals are numbers only where they `may_be_ids`.
    fn columns(&self, may_be_ids: impl Fn(usize) -> bool) -> Vec<Column> {
        let leaves = self.leaves();
        let column = |(at, leaf): (usize, &ColumnDescPtr)| {
            if (1..spark::LEAVES).any(|back| at >= back && spark::starts_at(leaves, at - back)) {
                return Column::new(at, None);
            }
            let kind = match leaf {
                _ if spark::starts_at(leaves, at) => Kind::Lists,
                leaf if may_spell_ids(leaf) && may_be_ids(at) => Kind::Numbers,
                leaf if may_spell_ids(leaf) => Kind::Other,
                leaf => kind_of(leaf),
            };
            let is_nested = kind == Kind::Lists || leaf.max_rep_level() > 0;
            let name = if is_nested { leaf.path().parts()[0].clone() } else { leaf.path().string() };
            let is_index = self.index.names.contains(&name);
            let column = Column { kind, ..Column::new(at, Some(name)) };
            Column {
                role: if is_index && column.role != Role::Id { Role::Index } else { column.role },
                ..column
            }
        };
        leaves.iter().enumerate().map(column).collect()
    }

    /// Reads a column's values, unless it has them.
    fn fill(&self, column: &mut Column, groups: Range<usize>) -> Parsed<()> {
        if column.rows > 0 {
            return Ok(());
        }
        let (first, rows, at) = (self.rows(0..groups.start), self.rows(groups.clone()), column.at);
        let mut push = |row: Parsed<&[Number]>| column.push(("row", first.saturating_add(column.rows)), row);
        match spark::starts_at(self.leaves(), at) {
            true => spark::visit(self, at, groups, &mut push)?,
            false => self.visit(at, groups, &mut |row| push(Ok(row)))?,
        }
        match column.rows == rows {
            true => Ok(()),
            false => {
                Err(format!("it is damaged: {column} has {} of its {rows} rows; copy it again", column.rows))
            }
        }
    }
}
