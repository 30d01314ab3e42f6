//! `warpnear build`.

use std::path::PathBuf;

use warpnear::ivf::{Codec, Originals};
use warpnear::{Index, cagra, flat, ivf};
use warpnear_core::Result;
use warpnear_index::internal::{Repeats, RowStore};
use warpnear_io::internal::EarlierRows;
use warpnear_tensor::internal::finished;

use crate::append::{IdsOption, append, batch_rows};
use crate::data_set::DataSet;
use crate::output::{MetricOption, count, print_line};
use crate::sample::Sample;
use crate::{Session, folder, index_file, input, overwrite, progress, usage_error};

/// Make an index of files of vectors
///
/// A flat index is exact. An IVF index is quick to build and to change, and can compress its rows. A CAGRA index is a
/// graph, which is the quickest to search at high recall. Each file works on every device.
///
/// Rows are numbered through all files in their order. They are read a piece at a time, and training samples them all.
///
/// Example: warpnear build base.npy -o base.index --metric cosine --codec sq8
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Build {
    /// The vectors to index, a row each: files, or folders of them
    #[arg(required = true)]
    base: Vec<PathBuf>,
    /// The index file to write
    #[arg(short, long, value_name = "INDEX")]
    out: PathBuf,
    #[command(flatten)]
    measure: MetricOption,
    #[command(flatten)]
    naming: IdsOption,
    /// The kind of index
    #[arg(long, value_enum, default_value_t = Kind::Ivf)]
    kind: Kind,
    /// How many lists the rows are divided into [default: the square root of their number, and more past a million]
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "IVF options")]
    lists: Option<usize>,
    /// How rows are stored [default: flat]
    ///
    /// One of flat, f16, bf16, sq8, sq8-uniform, sq8-direct, sq8-signed, sq6, sq4, sq4-uniform, rq1 to rq8
    /// (RaBitQ with that many bits), pqM and pqMxB (M codes of B bits, 8 by default). opq or rpq in place of pq
    /// adds a learned or a random rotation.
    #[arg(long, value_name = "C", help_heading = "IVF options")]
    codec: Option<Codec>,
    /// Encode each row itself, and not its difference from its list's centroid
    #[arg(long, help_heading = "IVF options")]
    no_residual: bool,
    /// Keep the rows beside their codes, and refine every search with them. PLACE is host (the default) or device
    ///
    /// A CAGRA index always keeps its rows, and without this option on its device.
    #[arg(long, value_name = "PLACE", num_args = 0..=1, default_missing_value = "host", help_heading = "IVF and CAGRA options")]
    originals: Option<Originals>,
    /// Keep an IVF index's originals smaller: rounded to f16 or bf16, or on the host as rq8, a byte a value
    #[arg(long, value_name = "C", requires = "originals", help_heading = "IVF options")]
    originals_codec: Option<Codec>,
    /// How many links each row has [default: 32]
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "CAGRA options")]
    degree: Option<usize>,
    /// Have a CPU keep no short code for each link, so that it holds less and searches more slowly
    #[arg(long, help_heading = "CAGRA options")]
    no_link_codes: bool,
    #[command(flatten)]
    tables: input::Tables,
    #[arg(skip)]
    earlier: EarlierRows,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Flat,
    Ivf,
    Cagra,
}

impl Build {
    pub fn run(&self, session: &Session) -> Result<()> {
        if self.kind != Kind::Cagra && self.degree.is_some() {
            usage_error("--degree is for a graph; add --kind cagra");
        }
        if self.kind != Kind::Cagra && self.no_link_codes {
            usage_error("--no-link-codes is for a graph; add --kind cagra");
        }
        if self.kind != Kind::Ivf && (self.lists.is_some() || self.codec.is_some() || self.no_residual) {
            usage_error("--lists, --codec and --no-residual are for IVF; leave them out with another --kind");
        }
        if self.kind != Kind::Ivf && self.originals_codec.is_some() {
            usage_error("--originals-codec is for IVF; leave it out with another --kind");
        }
        if self.kind == Kind::Flat && self.originals.is_some() {
            usage_error("--originals is for IVF and CAGRA; leave it out with --kind flat");
        }
        overwrite::check_file(&self.out, overwrite::Kind::Index, self.base.iter().chain(&self.naming.ids))?;
        let files = folder::expand(&self.base, &Vec::from_iter(self.naming.ids.iter().chain([&self.out])))?;
        let index: Box<dyn Index> = match self.kind {
            Kind::Flat => Box::new(self.flat(session, &files)?),
            Kind::Ivf => Box::new(self.ivf(session, &files)?),
            Kind::Cagra => Box::new(self.cagra(session, &files)?),
        };
        index_file::replace(&self.out, |path| index.save_with(path, &|out| self.earlier.write(out)))?;
        print_line(format!(
            "indexed {} rows of {} dimensions in {}",
            index.len(),
            index.dim(),
            self.out.display()
        ))
    }

    fn flat(&self, Session { device, .. }: &Session, files: &[PathBuf]) -> Result<flat::Index> {
        let base = DataSet::survey(files, &self.naming, (&self.tables, &self.earlier), |_| Ok(()))?;
        flat::Index::of(self.measure.metric, RowStore::new(device, base.dim, base.element)?)?
            .check_fit(base.rows)?;
        let store = filled(RowStore::new(device, base.dim, base.element)?, &base);
        finished(device, store.and_then(|store| flat::Index::of(self.measure.metric, store)))
    }

    fn ivf(&self, session: &Session, files: &[PathBuf]) -> Result<ivf::Index> {
        let params = ivf::IndexParams::new().metric(self.measure.metric).seed(session.seed);
        let params = self
            .lists
            .into_iter()
            .fold(params.codec(self.codec.unwrap_or_default()), ivf::IndexParams::lists);
        let params = if self.no_residual { params.residual(false) } else { params };
        let params = self.originals.into_iter().fold(params, ivf::IndexParams::originals);
        let params = params.originals_codec(self.originals_codec.unwrap_or_default());
        let mut sample = Sample::new(session.seed, |rows| params.training_rows(rows));
        let base =
            DataSet::survey(files, &self.naming, (&self.tables, &self.earlier), |rows| sample.offer(rows))?;
        let rows = base.whole().map_or_else(|| sample.rows(base.dim), Ok)?;
        let params = params.clone().element_type(base.element).for_sample_of(base.rows);
        params.check_fit(&session.device, rows, base.rows)?;
        let mut index = progress::spin("training", || ivf::Index::train(&session.device, rows, &params))?;
        drop(sample);
        append(&mut index, &base).map(|_| index)
    }

    fn cagra(&self, Session { device, seed }: &Session, files: &[PathBuf]) -> Result<cagra::Index> {
        let params = cagra::IndexParams::new().metric(self.measure.metric).seed(*seed);
        let params = self.degree.into_iter().fold(params, cagra::IndexParams::degree);
        let params =
            params.host_originals(self.originals == Some(Originals::Host)).link_codes(!self.no_link_codes);
        let base = DataSet::survey(files, &self.naming, (&self.tables, &self.earlier), |_| Ok(()))?;
        params.check_fit(device, base.dim, base.element, base.rows)?;
        let (store, mut bar) = (RowStore::new(device, base.dim, base.element)?, None);
        let report = |done: &_| bar.get_or_insert_with(progress::of_graph)(done);
        cagra::Index::build_in(store, &params, |store| filled(store, &base), report)
    }
}

/// An empty store with all rows put in. Their room is taken at once, so that none are copied.
fn filled(mut store: RowStore, base: &DataSet) -> Result<RowStore> {
    store.reserve(base.rows)?;
    base.feed(batch_rows(store.device()), (0, Repeats::Kept), |rows, ids| {
        let change = store.append(rows, ids);
        finished(store.device(), change).map(|change| change.report)
    })?;
    Ok(store)
}
