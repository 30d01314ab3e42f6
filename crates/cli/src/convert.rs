//! `warpnear export` and `warpnear import`.

use std::path::PathBuf;

use warpnear::faiss::{self, ExportParams};
use warpnear_core::{Device, Result};

use crate::index_file;
use crate::overwrite::{self, Kind};
use crate::search::Knobs;

/// Write an index as a Faiss index file
///
/// A flat index becomes Faiss's Flat, IVF its IVF-Flat, IVF-SQ or IVF-PQ, and CAGRA its HNSW. --probes
/// sets the file's nprobe, and --width its efSearch.
///
/// Example: warpnear export base.index -o base.faiss
#[derive(clap::Args)]
pub struct Export {
    /// The index to export
    index: PathBuf,
    /// The file to write, for faiss.read_index
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    knobs: Knobs,
}

impl Export {
    pub fn run(&self) -> Result<()> {
        overwrite::check_file(&self.out, Kind::Index, [&self.index])?;
        let (index, _) = index_file::open(&Device::cpu(), &self.index)?;
        let params = self.knobs.probes.into_iter().fold(ExportParams::new(), ExportParams::probes);
        let params = self.knobs.width.into_iter().fold(params, ExportParams::width);
        index_file::replace(&self.out, |path| faiss::export(&*index, path, &params))?;
        if index.metric().is_root() {
            eprintln!("note: Faiss will report the squares of these {} distances", index.metric());
        } else if index.metric().normalizes() {
            eprintln!("note: Faiss will report inner products with rows stored at unit length");
        }
        Ok(())
    }
}

/// Convert a Faiss index file to an index file of warpnear's own
///
/// Every command reads Faiss files as they are. A converted file has a checksum, and can always be changed.
///
/// Example: warpnear import base.faiss -o base.index
#[derive(clap::Args)]
pub struct Import {
    /// A file that faiss.write_index wrote
    file: PathBuf,
    /// The index file to write
    #[arg(short, long, value_name = "INDEX")]
    out: PathBuf,
}

impl Import {
    pub fn run(&self) -> Result<()> {
        overwrite::check_file(&self.out, Kind::Index, [&self.file])?;
        let (index, _) = index_file::open(&Device::cpu(), &self.file)?;
        index_file::replace(&self.out, |path| index.save(path))
    }
}
