//! What the kernels that answer queries have in common.

use super::best::{Best, Heap};
use super::distance::{Metric, Query};
use super::output::Output;
use super::rows::Rows;
use super::scan::Scan;
use super::screen::finish::Finish;
use super::screen::pack::Pack;
use super::source::{Comparison, Source};
use crate::kernel::Kernel;
use crate::simt::Global;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Search<S> {
    pub source: S,
    pub queries: Rows,
    pub metric: Metric,
    pub heap: Heap,
    /// `output.k` keys for each query, from rows searched before; or null. It may be `output.keys`.
    pub carried: Global<u64>,
    pub output: Output,
}

impl<S: Source> Search<S> {
    pub fn comparison(&self, number: u32) -> Comparison<S> {
        self.comparison_of(number)
    }

    pub fn comparison_of<const BITS: bool>(&self, number: u32) -> Comparison<S, BITS> {
        let query =
            Query { values: self.queries.row(number), format: self.queries.format, metric: self.metric };
        Comparison { source: self.source, number, query }
    }

    pub fn carried_keys(&self, query: u32) -> Global<u64> {
        self.carried.offset(u64::from(query) * u64::from(self.output.k))
    }

    /// Nothing yet, under the limit of a range search if this is one.
    pub fn best(&self) -> Best {
        let mut best = Best::new(self.heap);
        best.limit = self.output.limit;
        best
    }

    /// Ends each run of offers. A range search takes them out at once, so its limit never falls.
    pub fn end_run(&self, query: u32, best: &Best) {
        if self.output.gathers() {
            best.drain(|key| self.output.gather(query, key));
        }
    }

    pub fn write(&self, query: u32, best: &Best) {
        if !self.output.gathers() {
            self.output.write(query, best, self.metric, |position| self.source.id(query, position));
        }
    }
}

/// The kernels that search one kind of source.
pub struct Searchers<S: 'static> {
    pub scan: &'static Kernel<Scan<S>>,
    pub merge: &'static Kernel<Scan<S>>,
    pub rank: &'static Kernel<Scan<S>>,
    pub pack: &'static Kernel<Pack<S>>,
    pub finish: &'static Kernel<Finish<S>>,
}

/// Declares a module with the [`Searchers`] of a source, as `SEARCHERS`.
#[macro_export]
macro_rules! searchers {
    (module $module:literal of $source:ty; $scan:ident $merge:ident $rank:ident $pack:ident $finish:ident) => {
        use $crate::search::scan;
        use $crate::search::screen::{finish, pack};

        $crate::kernels! {
            module $module for "sm_80";
            SCAN: $scan(scan::Scan<$source>) = scan::scan::<_, false>, threads 256, blocks 2;
            MERGE: $merge(scan::Scan<$source>) = scan::merge, threads 1024, blocks 1;
            RANK: $rank(scan::Scan<$source>) = scan::rank, threads 256, blocks 6;
            PACK: $pack(pack::Pack<$source>) = pack::pack::<_, false>, threads 128, blocks 6;
            FINISH: $finish(finish::Finish<$source>) = finish::finish::<_, false>, threads 128, blocks 4;
        }

        #[cfg(not(target_arch = "nvptx64"))]
        pub static SEARCHERS: $crate::search::job::Searchers<$source> = $crate::search::job::Searchers {
            scan: &SCAN,
            merge: &MERGE,
            rank: &RANK,
            pack: &PACK,
            finish: &FINISH,
        };
    };
}
