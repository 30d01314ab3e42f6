//! All of a Faiss file but its rows, so that it can be written again as the type that it was.

/// An index and its wrappers, from the outermost in.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub layers: Vec<Layer>,
    /// What the codes were made with.
    pub parameters: Vec<f32>,
}

#[derive(Clone, Debug)]
pub struct Layer {
    /// From its tag up to its rows, or up to the index that it wraps.
    pub opening: Vec<u8>,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Ends with an id for each row.
    IdMap,
    Transforms,
    /// Inverted lists, which have ids of their own.
    Lists,
    /// One array of rows, whose ids are their positions, and then `ending`.
    Array {
        ending: Vec<u8>,
    },
}
