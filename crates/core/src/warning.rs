//! Telling the user something that is no error.

use std::io::Write;
use std::sync::OnceLock;

static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

/// Sends every later warning of this process to `listener` alone.
pub fn divert_warnings(listener: fn(&str)) {
    LISTENER.get_or_init(|| listener);
}

/// A warning goes to `tracing` or, where nothing there would hear it, to standard error.
pub fn warn(message: &str) {
    match LISTENER.get() {
        Some(listener) => listener(message),
        None if tracing::enabled!(tracing::Level::WARN) => tracing::warn!("{message}"),
        None => _ = writeln!(std::io::stderr(), "warning: {message}"),
    }
}
