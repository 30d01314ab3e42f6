//! Taking over links that another program chose.

use std::ops::ControlFlow;

use warpnear_core::internal::{Buffer, try_collect, try_extend};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::Table;
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::{Cover, Entries, Graph, Probe, cpu, entries, repair};
use crate::codes::{Codes, Fit};
use crate::params::Config;

impl Graph {
    /// The links are in host memory, and name only rows. So do the `given` entries. Such a graph promises nothing, so it
    /// is mended and reviewed as a new one is, and built anew if walks would miss many of its groups.
    pub fn adopt(
        rows: Vectors<'_>,
        links: MatrixView<'_, u32>,
        given: &[u32],
        config: Config,
    ) -> Result<Self> {
        if rows.rows() == 0 {
            return Self::empty(rows, config.degree);
        }
        let (device, mut roots) = (rows.device(), entries::choose(rows, config)?);
        try_extend(&mut roots, given.iter().copied())?;
        let mut parents = try_collect(std::iter::repeat_n(NOWHERE, rows.rows()))?;
        roots.iter().for_each(|&root| parents[root as usize] = root);
        cpu::spread(0, &mut parents, try_collect(roots.iter().copied())?, |row| {
            links.host_row(row as usize)
        })?;

        let mut links = Table::from_view(device, links)?;
        let mending = repair(&links, &Table::unwritten(device, 0, 1)?, 0, &mut parents, &mut roots)?;
        links.apply(&mending.links)?;
        let entries = Entries::new(rows, roots)?;
        let probe = Probe { rows, links: &links, codes: None, config };
        let Cover::Entries(covering) = probe.cover_new(&entries, 0, true)? else {
            drop(links);
            return Self::build(rows, config, &mut |_| ControlFlow::Continue(()));
        };
        Ok(Self {
            layout: Default::default(),
            links,
            parents: Table { buffer: Buffer::from_vec(device, parents)?, columns: 1 },
            entries: covering.unwrap_or(entries),
            codes: Codes::fit(rows, config, Fit::Tight)?,
            spare_grid: None,
        })
    }
}
