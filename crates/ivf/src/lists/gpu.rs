//! Lists on a card.

use warpnear_tensor::{Error, Result};

use crate::model::Model;

pub(super) fn new(_model: &Model) -> Result<Box<dyn super::Lists>> {
    Err(Error::Device { action: "make lists".into(), reason: "there is no kernel for it".into() })
}
