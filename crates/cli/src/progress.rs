//! Progress bars. They go to standard error, and only if that is a terminal.

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use warpnear_core::{Device, Result};
use warpnear_nndescent::Progress;
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::internal::batches;

/// A bar that counts to `total`, and is gone once it is dropped.
pub fn bar(action: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left");
    let bar = ProgressBar::new(total as u64).with_style(style.expect("the template is valid"));
    let bar = bar.with_message(action).with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}

/// A bar that counts files as they are read. It moves within a long one too.
pub fn of_files(files: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {spinner} {wide_bar} {human_pos}/{human_len} files, {elapsed}");
    let bar = bar("reading", files).with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// A bar for the building of a graph, and the listener that moves it. It is gone once that is dropped.
pub fn of_graph() -> impl FnMut(&Progress) -> ControlFlow<()> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is valid");
    let bar = bar("building the graph", 1000).with_style(style);
    move |progress| {
        bar.set_position((1000.0 * progress.done) as u64);
        ControlFlow::Continue(())
    }
}

/// Runs work that cannot be counted under a spinner.
pub fn spin<R>(action: &'static str, work: impl FnOnce() -> R) -> R {
    let style = ProgressStyle::with_template("{msg} {spinner} {elapsed}").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(action);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let outcome = work();
    spinner.finish_and_clear();
    outcome
}

/// Has `answer` fill in the results of each batch of queries, in host memory, under a bar.
pub fn answer_in_batches(
    device: &Device,
    [queries, k]: [usize; 2],
    mut answer: impl FnMut(Range<usize>, NeighborsMut<'_>) -> Result<()>,
) -> Result<Neighbors> {
    // Each batch is enough to keep the device busy.
    let batch_size = if device.is_cpu() { 1024 * rayon::current_num_threads() } else { 1 << 16 };
    let bar = bar("searching", queries);
    Neighbors::filled_by(&Device::cpu(), [queries, k], |mut out| {
        for batch in batches(queries, batch_size) {
            answer(batch.clone(), out.slice(batch.clone()))?;
            bar.inc(batch.len() as u64);
        }
        Ok(())
    })
}
