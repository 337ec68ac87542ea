//! Tests on tokenizers that are written here.
