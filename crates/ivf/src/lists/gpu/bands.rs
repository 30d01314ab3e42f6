//! Screening a batch band by band, so that its scratch memory is bounded and each list is still read once.

use warpnear_core::internal::{Buffer, Launch, check_interrupt};
use warpnear_kernels::ivf::LIFT;
use warpnear_kernels::ivf::bands::{Band, Lift};
use warpnear_kernels::ivf::probed::Probed;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::rows::Format;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::gpu::Pass;
use warpnear_tensor::Result;

use super::search::{ListScan, Screening};
use super::visits::{Counts, Probing};

impl<F: Format> ListScan<'_, F> {
    /// The fewest bands that each fit, unless a single list does not.
    pub(super) fn bands(
        &self,
        screening: Screening<'_>,
        probing: &Probing<'_>,
        counts: &Counts,
    ) -> Option<Vec<Band>> {
        let (grain, lengths) = (probing.probes.grain, &self.extent.lists.census.lengths);
        let fits = |[tiles, near_tiles, visits]: [usize; 3]| {
            self.has_room(screening, grain, probing.entry_tiles(tiles, near_tiles), visits)
        };
        let (mut bands, mut sums) = (vec![Band { first: 0, count: 0 }], [0; 3]);
        for (list, (length, parties)) in
            (0..).zip(lengths.iter().zip(counts.parties.chunks_exact(grain.parties_per_list() as usize)))
        {
            let (tiles, visits) = (length.div_ceil(TILE_ROWS) as usize, parties.iter().sum::<u32>() as usize);
            let own = [tiles * visits, tiles * parties[0] as usize, visits];
            sums = [0, 1, 2].map(|at| sums[at] + own[at]);
            if !fits(sums) {
                sums = Some(own).filter(|&own| fits(own))?;
                bands.push(Band { first: list, count: 0 });
            }
            bands.last_mut()?.count += 1;
        }
        Some(bands)
    }

    /// Each band's best keys are merged with the best so far. A range search just goes on gathering.
    pub(super) fn by_bands(
        &self,
        screening: Screening<'_>,
        pass: &Pass<'_, Probed<F>>,
        (all, counts): (&Probing<'_>, &Counts),
        bands: &[Band],
    ) -> Result<()> {
        let (device, queries, gathers) = (self.scratch.device, pass.queries.rows(), pass.output.gathers());
        let keys = || Buffer::<u64>::filled(device, if gathers { 0 } else { queries * pass.kept }, 0xff);
        let (best, fresh, lifted) =
            (keys()?, keys()?, Buffer::filled(device, if gathers { queries } else { 0 }, 0)?);
        let keys_in = |keys: &Buffer<u64>| Output { keys: keys.global(), ..Output::of(pass.kept as u32) };
        let output = if gathers { Output { ids: Global::NULL, ..pass.output } } else { keys_in(&fresh) };
        let per_list = all.probes.grain.parties_per_list();
        for &band in bands {
            check_interrupt()?;
            let probing = all.within(band)?;
            let parties = (0..).zip(&counts.parties);
            let counts = probing.counts_of(
                parties.map(|(party, &size)| size * u32::from(band.has(party / per_list))).collect(),
            );
            let own = Pass { source: self.source(probing.probes), output, ..*pass };
            self.screen(screening, &own, &probing, Some(&counts))?;
            let job = Lift { band: probing.probes, all: all.probes, output, lifted: lifted.global() };
            // SAFETY: the band's keys are written, and both buffers have `kept` for each query.
            unsafe {
                device.launch(&LIFT, Launch::covering(32 * queries), &job)?;
                if !gathers {
                    Pass { carried: best.global(), output: keys_in(&best), ..*pass }
                        .merge_keys(fresh.global())?;
                }
            }
        }
        // SAFETY: every key is one of the pass's.
        unsafe { if gathers { pass.write_gathered() } else { pass.merge_keys(best.global()) } }
    }
}
