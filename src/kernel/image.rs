//! Code in a form that the driver can be handed safely. It is told no length, so a cut-off binary is caught here.

use super::text;
use crate::error::{Result, bail};

/// The most that an image or a source file may hold.
pub(super) const MAX_BYTES: usize = 1 << 30;

const ELF: &[u8] = b"\x7fELF";
const FATBIN: &[u8] = &[0x50, 0xed, 0x55, 0xba];

pub(super) struct Image {
    /// A whole binary, or text that ends in NUL.
    bytes: Vec<u8>,
    /// The PTX, where it is known, for the types of the kernels' parameters.
    pub(super) ptx: Option<String>,
}

pub(super) fn check_size(nbytes: usize, name: &str) -> Result<()> {
    if nbytes > MAX_BYTES {
        bail!(TooLarge, "{name} has {nbytes} bytes, and the limit for code is {MAX_BYTES}");
    }
    Ok(())
}

/// Whether it is a binary or PTX, rather than CUDA C.
pub(super) fn is_compiled(bytes: &[u8]) -> bool {
    let is_ptx = |text: String| text.lines().any(|line| line.trim_start().starts_with(".version"));
    bytes.starts_with(ELF) || bytes.starts_with(FATBIN) || text::decode(bytes, "").is_ok_and(is_ptx)
}

impl Image {
    pub(super) fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        check_size(bytes.len(), name)?;
        let extent = match bytes {
            _ if bytes.starts_with(ELF) => elf_extent(bytes),
            _ if bytes.starts_with(FATBIN) => {
                field(bytes, 6, 2).zip(field(bytes, 8, 8)).and_then(|(a, b)| a.checked_add(b))
            }
            _ => return Self::from_ptx(bytes, name),
        };
        if extent.is_none_or(|extent| extent > bytes.len()) {
            bail!(
                Compile,
                "{name} is a binary that is cut off or damaged: its headers reach past its {} bytes",
                bytes.len()
            );
        }
        Ok(Self { bytes: bytes.to_vec(), ptx: None })
    }

    fn from_ptx(bytes: &[u8], name: &str) -> Result<Self> {
        // The driver refuses other characters even in a comment.
        let ptx = text::decode(bytes, name)?.replace('\u{a0}', " ").replace(|c: char| !c.is_ascii(), "?");
        if !ptx.contains(".version") {
            let hint = if ptx.contains("__global__") {
                ": it looks like CUDA C, so use compile, or name the file *.cu"
            } else {
                ""
            };
            bail!(Compile, "{name} is not PTX (it has no .version line), a cubin or a fatbin{hint}");
        }
        Ok(Self { bytes: [ptx.as_bytes(), b"\0"].concat(), ptx: Some(ptx) })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// A little-endian number of `width` bytes.
fn field(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..at.checked_add(width)?)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

/// Where a 64-bit ELF file ends: after its header tables, and after every section and segment that they name.
fn elf_extent(bytes: &[u8]) -> Option<usize> {
    const HEADER_BYTES: usize = 0x40;
    const CLASS_64: u8 = 2;
    /// The types of section that hold bytes which the driver reads: code and data, symbols, strings and relocations.
    const STORED_SECTIONS: [usize; 5] = [1, 2, 3, 4, 9];

    if bytes.get(4) != Some(&CLASS_64) {
        return None;
    }
    let mut extent = HEADER_BYTES;
    let mut entries = |start_at, entry_size_at, count_at| {
        let start = field(bytes, start_at, 8)?;
        let entry_size = field(bytes, entry_size_at, 2)?;
        let count = field(bytes, count_at, 2)?;
        extent = extent.max(start.checked_add(entry_size * count)?);
        Some((0..count).map(move |index| start + index * entry_size))
    };
    let segments = entries(0x20, 0x36, 0x38)?;
    let sections = entries(0x28, 0x3a, 0x3c)?;
    if extent > bytes.len() {
        return None;
    }
    let end = |offset_at, size_at| field(bytes, offset_at, 8)?.checked_add(field(bytes, size_at, 8)?);
    for segment in segments {
        extent = extent.max(end(segment + 0x08, segment + 0x20)?);
    }
    for section in sections {
        if STORED_SECTIONS.contains(&field(bytes, section + 4, 4)?) {
            extent = extent.max(end(section + 0x18, section + 0x20)?);
        }
    }
    Some(extent)
}
