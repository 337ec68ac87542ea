//! Finds a symbol by the name that it has in C++.

use crate::error::{Result, bail};
use cpp_demangle::{DemangleOptions, Symbol};

/// How many names an error lists.
const MOST_LISTED: usize = 20;

fn demangle(symbol: &str, options: DemangleOptions) -> String {
    // A plain name such as `f` is the mangled form of a type.
    let parsed = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    let name = parsed.and_then(|parsed| parsed.demangle_with_options(&options.no_return_type()).ok());
    name.unwrap_or_else(|| symbol.to_owned())
}

/// Takes out what differs between spellings of one name: spaces, and the types of numbers, as in `(unsigned int)8`.
fn normalise(name: &str) -> String {
    let mut plain = String::new();
    for letter in name.trim_start_matches("::").chars().filter(|letter| !letter.is_whitespace()) {
        if (letter.is_ascii_digit() || letter == '-') && plain.ends_with(')') {
            plain.truncate(plain.rfind('(').unwrap_or(plain.len()));
        }
        plain.push(letter);
    }
    plain
}

/// How well `wanted` names the symbol. Lower is better.
fn distance(wanted: &str, symbol: &str) -> Option<usize> {
    let with_parameters = normalise(&demangle(symbol, DemangleOptions::new()));
    let name = normalise(&demangle(symbol, DemangleOptions::new().no_params()));
    let template = name.split('<').next().unwrap_or_default();
    let forms = [with_parameters.as_str(), &name, template];
    let in_namespace = format!("::{wanted}");
    let exact = forms.iter().position(|form| *form == wanted);
    exact.or_else(|| Some(forms.len() + forms.iter().position(|form| form.ends_with(&in_namespace))?))
}

/// The symbol that `wanted` names: with or without its namespaces, template arguments and parameters.
pub(super) fn find<'a>(wanted: &str, symbols: &'a [String]) -> Result<Option<&'a String>> {
    if let Some(symbol) = symbols.iter().find(|symbol| *symbol == wanted) {
        return Ok(Some(symbol));
    }
    let plain = normalise(wanted);
    let named: Vec<_> = symbols.iter().filter_map(|symbol| Some((distance(&plain, symbol)?, symbol))).collect();
    let Some(&(least, symbol)) = named.iter().min() else { return Ok(None) };
    let candidates: Vec<_> = named.iter().filter(|(distance, _)| *distance == least).map(|named| named.1).collect();
    if candidates.len() > 1 {
        bail!(NotFound, "the name `{wanted}` is ambiguous: use one of {}", list(candidates));
    }
    Ok(Some(symbol))
}

pub(super) fn list<'a>(symbols: impl IntoIterator<Item = &'a String>) -> String {
    let quoted = |symbol: &String| format!("`{}`", demangle(symbol, DemangleOptions::new()));
    symbols.into_iter().take(MOST_LISTED).map(quoted).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn a_name_may_leave_out_whatever_makes_no_difference() {
        let symbols = ["f", "_Z1kPi", "_Z1kPf", "_ZN2ns1kEv", "_ZN2ns4onlyEv", "_Z3sumIfLj128EEvPT_"].map(String::from);
        for (wanted, symbol) in [
            ("f", "f"),
            ("k(int *)", "_Z1kPi"),
            ("ns::k", "_ZN2ns1kEv"),
            ("only", "_ZN2ns4onlyEv"),
            ("sum", "_Z3sumIfLj128EEvPT_"),
            ("::sum<float, 128>", "_Z3sumIfLj128EEvPT_"),
        ] {
            assert_eq!(find(wanted, &symbols).unwrap().unwrap(), symbol, "{wanted}");
        }
        for missing in ["float", "nly", "sum<double, 128>", "sum<float, 12>", ""] {
            assert_eq!(find(missing, &symbols).unwrap(), None, "{missing}");
        }
        assert!(find("k", &symbols).unwrap_err().to_string().ends_with("`k(int*)`, `k(float*)`"));
    }
}
