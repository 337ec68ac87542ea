//! The kinds of a kernel's parameters, read from its PTX. The driver tells only their sizes.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// An integer or a pointer.
    Integer,
    Float,
    Struct,
    /// A cubin's parameter, or bits of no stated type.
    Unknown,
}

/// `head` is a kernel's declaration, up to its body.
pub(super) fn read(head: &str) -> Vec<Kind> {
    let list = head.split(['(', ')']).nth(1).unwrap_or_default();
    list.split(',').filter(|parameter| !parameter.trim().is_empty()).map(kind).collect()
}

fn kind(parameter: &str) -> Kind {
    if parameter.contains('[') {
        return Kind::Struct;
    }
    let of_word = |word: &str| match word {
        "f16" | "bf16" | "f32" | "f64" => Some(Kind::Float),
        "u8" | "u16" | "u32" | "u64" | "s8" | "s16" | "s32" | "s64" => Some(Kind::Integer),
        _ => None,
    };
    parameter.split('.').find_map(|part| of_word(part.split_whitespace().next()?)).unwrap_or(Kind::Unknown)
}
