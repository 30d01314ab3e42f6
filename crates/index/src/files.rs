//! What all kinds do alike when they come from a file, or stay in it.

use warpnear_core::internal::{Mapping, Remedies, Size};
use warpnear_store::internal::Fields;
use warpnear_tensor::ElementType;

use crate::{Device, Error, Result};

/// Runs `read`, unless the index is mapped and its file was changed before or meanwhile.
pub fn unless_changed<T>(mapping: Option<&Mapping>, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(mapping) = mapping else { return read() };
    mapping.check()?;
    let outcome = read();
    mapping.check().and(outcome)
}

/// The error for an index that a card would take whole.
pub fn refuse_mapping(device: &Device) -> Error {
    Error::InvalidInput(format!(
        "this index cannot stay in its file on {device}, where only an IVF index's host originals can; \
         map it on the device cpu, or load it without mapping"
    ))
}

/// The type of a file's rows.
pub fn read_element(fields: &Fields<'_>) -> Result<ElementType> {
    fields.choice("element", ElementType::ALL.iter().map(|&element| (element, element)))
}

/// What fits any file.
pub fn mapping_remedy() -> Remedies {
    vec![("mapped, on the device cpu".into(), Size::default())]
}
