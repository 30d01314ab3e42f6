//! The JSON that some files describe themselves in.

use std::collections::HashMap;

use tinyjson::JsonValue;

/// The parser takes stack for each level.
const MOST_DEPTH: usize = 64;

/// The entries of an object.
pub fn object(text: &str) -> Option<HashMap<String, JsonValue>> {
    let deeper = |depth: usize, byte| match byte {
        b'[' | b'{' => (depth < MOST_DEPTH).then_some(depth + 1),
        b']' | b'}' => Some(depth.saturating_sub(1)),
        _ => Some(depth),
    };
    text.bytes().try_fold(0, deeper)?;
    text.parse::<JsonValue>().ok()?.try_into().ok()
}
