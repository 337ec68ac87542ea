//! How an operation uses memory.

/// A write conflicts with all that a read does, so it is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}
