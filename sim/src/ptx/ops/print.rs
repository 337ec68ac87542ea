//! A kernel's `printf`, which goes to standard output at once.

use crate::ptx::block::{Access, Action, Block, Fault};
use std::ffi::{CString, c_char};
use std::io::Write;

unsafe extern "C" {
    fn snprintf(text: *mut u8, room: usize, format: *const c_char, ...) -> i32;
}

struct Reader<'a, 'b>(&'a mut Block<'b>, usize);

impl Reader<'_, '_> {
    fn number(&mut self, address: u64, size: usize) -> Result<u64, Fault> {
        let source = self.0.locate(self.1, address, size, Access::Read)?;
        let mut bytes = [0; 8];
        // SAFETY: `size` bytes were located, and no caller asks for more than 8.
        unsafe { source.copy_to(bytes.as_mut_ptr(), size) };
        Ok(u64::from_le_bytes(bytes))
    }

    fn text(&mut self, address: u64) -> Result<Vec<u8>, Fault> {
        let bytes = (0..).map(|index| self.number(address.wrapping_add(index), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
    }

    /// Arguments lie one after another from `next`, each aligned to its size.
    fn format(&mut self, mut rest: &[u8], mut next: u64) -> Result<Vec<u8>, Fault> {
        let mut out = Vec::new();
        while let Some((&byte, tail)) = rest.split_first() {
            let length = tail.iter().take_while(|flag| b"+- #.0123456789hlz".contains(flag)).count();
            let kind = tail.get(length).filter(|kind| byte == b'%' && b"diouxXcspaAeEfFgG".contains(kind));
            let Some(&kind) = kind else {
                out.push(byte);
                rest = tail.strip_prefix(b"%").filter(|_| byte == b'%').unwrap_or(tail);
                continue;
            };
            let is_wide = !b"diouxXc".contains(&kind) || tail[..length].iter().any(|flag| b"lz".contains(flag));
            let size = if is_wide { 8 } else { 4 };
            let address = next.wrapping_add(size - 1) & !(size - 1);
            let value = self.number(address, size as usize)?;
            // A length would make C read a wide string or character, or a long double.
            let flags = rest[..=length].iter().filter(|flag| b"diouxX".contains(&kind) || !b"hlz".contains(flag));
            let pattern = CString::new(flags.copied().chain([kind]).collect::<Vec<_>>()).unwrap_or_default();
            let string = CString::new(if kind == b's' { self.text(value)? } else { Vec::new() }).unwrap_or_default();
            let mut piece = vec![0; 512 + string.count_bytes()];
            let pattern = pattern.as_ptr();
            // SAFETY: the pattern is one conversion, with no `*` or `n`, and gets an argument of its own type.
            unsafe {
                match kind {
                    b's' => snprintf(piece.as_mut_ptr(), piece.len(), pattern, string.as_ptr()),
                    _ if b"diouxXcp".contains(&kind) => snprintf(piece.as_mut_ptr(), piece.len(), pattern, value),
                    _ => snprintf(piece.as_mut_ptr(), piece.len(), pattern, f64::from_bits(value)),
                }
            };
            out.extend(piece.into_iter().take_while(|&byte| byte != 0));
            rest = &tail[length + 1..];
            next = address.wrapping_add(size);
        }
        Ok(out)
    }
}

/// Takes where the call keeps its two arguments: the addresses of the format and of the values.
pub(in crate::ptx) fn printf(format: u64, values: u64) -> Action {
    Box::new(move |block, threads| {
        threads.iter().try_for_each(|&thread| {
            let mut reader = Reader(block, thread);
            let format = reader.number(format, 8)?;
            let values = reader.number(values, 8)?;
            let text = reader.text(format).and_then(|format| reader.format(&format, values))?;
            _ = std::io::stdout().write_all(&text).and_then(|()| std::io::stdout().flush());
            Ok(())
        })
    })
}
