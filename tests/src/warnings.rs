//! What a call says through `tracing`.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, message: &dyn Debug| {
            self.0.lock().unwrap().push(format!("{message:?}"))
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// What `work` gives, and its warnings on this thread.
pub fn warnings_of<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    // With a single subscriber, `tracing` would let another test's thread decide that nobody listens to a warning.
    let (_second, warnings) = (tracing::Dispatch::new(Warnings::default()), Arc::new(Warnings::default()));
    let outcome = tracing::subscriber::with_default(warnings.clone(), work);
    (outcome, std::mem::take(&mut warnings.0.lock().unwrap()))
}
