//! What a module's PTX says of its kernels and variables, which the driver does not tell.

use super::signature::{self, Kind};
use std::collections::{BTreeMap, BTreeSet};

/// How the names begin of the device runtime's functions that launch a kernel from a kernel.
pub(super) const DEVICE_LAUNCH: &str = "__cudaCDP2Launch";

#[derive(Default)]
pub(super) struct Outline {
    pub(super) kernels: BTreeMap<String, KernelOutline>,
    /// The compiler's own, such as the strings that `printf` takes, are left out.
    pub(super) variables: BTreeMap<String, Space>,
}

pub(super) struct KernelOutline {
    pub(super) parameters: Vec<Kind>,
    /// Those that it refers to, itself or through what it calls.
    pub(super) variables: BTreeSet<String>,
    pub(super) has_grid_barrier: bool,
    pub(super) launches_a_kernel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Space {
    /// `__constant__`, which a kernel can only read.
    Constant,
    /// `__device__` or `__managed__`.
    Global,
}

impl Outline {
    pub(super) fn read(ptx: &str) -> Self {
        let code = without_comments(ptx);
        let mut variables = BTreeMap::new();
        let mut parameters = BTreeMap::new();
        let mut bodies = BTreeMap::new();
        for declaration in declarations(&code) {
            let (head, body) = declaration.split_once(['{', '=']).unwrap_or((declaration, ""));
            let words = outside_brackets(head);
            let after = |keyword: &str| {
                let mut following = words.split_whitespace().skip_while(|word| *word != keyword);
                following.find(|word| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()))
            };
            let name = if let Some(name) = after(".entry") {
                parameters.insert(name.to_owned(), signature::read(head));
                name
            } else if let Some(name) = after(".func") {
                name
            } else if let Some(name) = after(".const") {
                variables.insert(name.to_owned(), Space::Constant);
                name
            } else if let Some(name) = after(".global") {
                variables.insert(name.to_owned(), Space::Global);
                name
            } else {
                continue;
            };
            // A function may be declared again after its definition.
            if !body.is_empty() {
                bodies.insert(name.to_owned(), body);
            }
        }
        variables.retain(|name, _| !["$", "__unnamed", "__cudart"].iter().any(|prefix| name.starts_with(prefix)));

        let mut kernels = BTreeMap::new();
        for (name, parameters) in parameters {
            let words = reachable_words(&name, &bodies);
            let used = variables.keys().filter(|variable| words.contains(variable.as_str())).cloned().collect();
            // A grid's barrier finds its counter through these registers, and traps if the launch gave it none.
            let has_grid_barrier = words.contains("%envreg1") && words.contains("trap");
            let launches_a_kernel = words.iter().any(|word| word.starts_with(DEVICE_LAUNCH));
            kernels.insert(name, KernelOutline { parameters, variables: used, has_grid_barrier, launches_a_kernel });
        }
        Self { kernels, variables }
    }

    /// Whether any kernel refers to the variable.
    pub(super) fn uses(&self, variable: &str) -> bool {
        self.kernels.values().any(|kernel| kernel.variables.contains(variable))
    }
}

/// The words in a kernel's body, and in the bodies of all that it names, at any depth.
fn reachable_words<'a>(kernel: &str, bodies: &BTreeMap<String, &'a str>) -> BTreeSet<&'a str> {
    let mut words = BTreeSet::new();
    let mut pending: Vec<&str> = bodies.get(kernel).copied().into_iter().collect();
    while let Some(body) = pending.pop() {
        for word in body.split(|c: char| !c.is_ascii_alphanumeric() && !"_$%".contains(c)) {
            let is_register = word.starts_with('%') && !word.starts_with("%envreg");
            if !is_register && words.insert(word) {
                pending.extend(bodies.get(word));
            }
        }
    }
    words
}

/// Each ends with a semicolon, or with the brace that closes its body.
fn declarations(code: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    code.split(move |letter| {
        match letter {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && matches!(letter, ';' | '}')
    })
}

fn outside_brackets(text: &str) -> String {
    let mut depth = 0usize;
    let mut outside = String::new();
    for letter in text.chars() {
        match letter {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => {
                outside.push(letter);
                continue;
            }
            _ => {}
        }
        outside.push(' ');
    }
    outside
}

fn without_comments(mut text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    while let Some(start) = text.find(['/', '"']) {
        code.push_str(&text[..start]);
        code.push(' ');
        let rest = &text[start..];
        let (opening, closing) = match rest.as_bytes() {
            [b'/', b'/', ..] => (2, "\n"),
            [b'/', b'*', ..] => (2, "*/"),
            // A file's name may hold anything.
            [b'"', ..] => (1, "\""),
            _ => (1, ""),
        };
        text = rest[opening..].split_once(closing).map_or("", |(_, after)| after);
    }
    code + text
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, Outline, Space};

    #[test]
    fn kinds_are_read_past_comments_and_attributes() {
        let ptx = "// .entry ghost(.param .f32 x)\n.visible .entry k(.param .u64 .ptr .global .align 1 a, /* , */\n\
                   .param .f32 b, .param .align 8 .b8 c[16], .param .b32 d) { ret; } .entry bare .maxntid 1 { ret; }";
        let outline = Outline::read(ptx);
        assert_eq!(outline.kernels.keys().collect::<Vec<_>>(), ["bare", "k"]);
        assert_eq!(outline.kernels["bare"].parameters, []);
        assert_eq!(outline.kernels["k"].parameters, [Integer, Float, Struct, Unknown]);
    }

    #[test]
    fn a_kernel_uses_what_its_callees_use() {
        let outline = Outline::read(
            ".version 8.0 .file 1 \"a{.cu\" .const .align 4 .b8 table[8] = {1, 2};
             .global .attribute(.managed) .u32 count; .global .b8 $str[2];
             .func (.param .b32 out) wait() { { mov.u32 %r1, %envreg1; } ld.const.u32 %r2, [table+4]; trap; }
             .entry calls() { call.uni wait, (); } .entry counts() { st.global.u32 [count], 1; trap; }",
        );
        let variables: Vec<_> = outline.variables.iter().map(|(name, space)| (name.as_str(), *space)).collect();
        assert_eq!(variables, [("count", Space::Global), ("table", Space::Constant)]);
        let [calls, counts] = ["calls", "counts"].map(|name| &outline.kernels[name]);
        assert!(calls.has_grid_barrier && calls.variables.iter().eq(["table"]));
        assert!(!counts.has_grid_barrier && counts.variables.iter().eq(["count"]));
    }
}
