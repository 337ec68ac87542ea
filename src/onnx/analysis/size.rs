//! An integer that is worked out from the sizes of a request, such as `4 * rows * tokens`.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MAX_TERMS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Term {
    /// The size of the axis along which requests are packed.
    Rows,
    /// The size of any other free axis of the inputs.
    Axis(Rc<str>),
    /// The smaller of such a size and a number.
    Capped(Rc<str>, i64),
    /// Anything else. Two with the same `id` are equal.
    Opaque { id: u64, depends_on_rows: bool, may_be_negative: bool },
}

/// A number times some terms, which are sorted. Equal values of this type are equal in every run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::onnx) struct Size {
    factor: i64,
    terms: Vec<Term>,
}

impl From<i64> for Size {
    fn from(factor: i64) -> Self {
        Self { factor, terms: Vec::new() }
    }
}

impl From<Term> for Size {
    fn from(term: Term) -> Self {
        Self { factor: 1, terms: vec![term] }
    }
}

impl Size {
    pub(in crate::onnx) fn rows() -> Self {
        Term::Rows.into()
    }

    pub(in crate::onnx) fn axis(name: &str) -> Self {
        Term::Axis(name.into()).into()
    }

    /// A count that equals no other.
    pub(super) fn unknown() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self::count(NEXT.fetch_add(1, Relaxed), &[])
    }

    fn opaque(formula: impl Hash, operands: &[&Self], may_be_negative: bool) -> Self {
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((formula, operands));
        let depends_on_rows = operands.iter().any(|operand| operand.depends_on_rows());
        Term::Opaque { id, depends_on_rows, may_be_negative }.into()
    }

    /// The result of a formula that never gives less than 0.
    pub(super) fn count(formula: impl Hash, operands: &[&Self]) -> Self {
        Self::opaque(formula, operands, false)
    }

    /// The result of a formula that gives less than 0 only if an operand is.
    pub(super) fn derived(formula: impl Hash, operands: &[&Self]) -> Self {
        Self::opaque(formula, operands, !operands.iter().all(|operand| operand.is_count()))
    }

    pub(in crate::onnx) fn number(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.factor)
    }

    pub(in crate::onnx) fn is(&self, number: i64) -> bool {
        self.number() == Some(number)
    }

    /// The free axis that it is the size of, unless that is the rows.
    pub(in crate::onnx) fn axis_name(&self) -> Option<&str> {
        match &self.terms[..] {
            [Term::Axis(name)] if self.factor == 1 => Some(name),
            _ => None,
        }
    }

    /// Whether it is never less than 0.
    pub(super) fn is_count(&self) -> bool {
        self.factor >= 0 && !self.terms.iter().any(|term| matches!(term, Term::Opaque { may_be_negative: true, .. }))
    }

    pub(super) fn depends_on_rows(&self) -> bool {
        self.terms.iter().any(|term| matches!(term, Term::Rows | Term::Opaque { depends_on_rows: true, .. }))
    }

    /// How much each row adds, if every row adds the same and there is nothing else.
    pub(super) fn per_row(&self) -> Option<Self> {
        self.divided_exactly(&Self::rows()).filter(|share| !share.depends_on_rows())
    }

    /// Whether that is so in every run.
    pub(in crate::onnx) fn is_at_most(&self, other: &Self) -> bool {
        if let (1, [Term::Capped(name, cap)]) = (self.factor, &self.terms[..])
            && (other.axis_name() == Some(name) || other.number().is_some_and(|other| *cap <= other))
        {
            return true;
        }
        match (self.number(), other.number()) {
            (Some(own), Some(other)) => own <= other,
            (Some(own), None) => own <= 0 && other.is_count(),
            _ => self == other,
        }
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        let mut terms = [&self.terms[..], &other.terms[..]].concat();
        terms.sort();
        match self.factor.checked_mul(other.factor) {
            Some(0) => 0.into(),
            Some(factor) if terms.len() <= MAX_TERMS => Self { factor, terms },
            _ => Self::derived("product", &[self, other]),
        }
    }

    pub(super) fn product(sizes: &[Self]) -> Self {
        sizes.iter().fold(1.into(), |product, size| product.times(size))
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        if self.is(0) {
            return other.clone();
        }
        if other.is(0) {
            return self.clone();
        }
        match self.factor.checked_add(other.factor).filter(|_| self.terms == other.terms) {
            Some(0) => 0.into(),
            Some(factor) => Self { factor, terms: self.terms.clone() },
            None => Self::derived("sum", &[self, other]),
        }
    }

    pub(super) fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(&Self::from(-1)))
    }

    /// There is none unless it leaves no remainder in any run.
    pub(super) fn divided_exactly(&self, divisor: &Self) -> Option<Self> {
        if self.factor.checked_rem(divisor.factor)? != 0 {
            return None;
        }
        let mut terms = self.terms.clone();
        for term in &divisor.terms {
            terms.remove(terms.iter().position(|own| own == term)?);
        }
        Some(Self { factor: self.factor / divisor.factor, terms })
    }

    pub(super) fn divided(&self, divisor: &Self) -> Self {
        if let (Some(own), Some(divisor)) = (self.number(), divisor.number())
            && let Some(quotient) = own.checked_div(divisor)
        {
            return quotient.into();
        }
        self.divided_exactly(divisor).unwrap_or_else(|| Self::derived("quotient", &[self, divisor]))
    }

    pub(super) fn min(&self, other: &Self) -> Self {
        if self.is_at_most(other) {
            return self.clone();
        }
        if other.is_at_most(self) {
            return other.clone();
        }
        match (self.axis_name().or(other.axis_name()), self.number().or(other.number())) {
            (Some(name), Some(cap)) => Term::Capped(name.into(), cap).into(),
            _ => Self::derived("min", &[self, other]),
        }
    }

    pub(super) fn max(&self, other: &Self) -> Self {
        if self.is_at_most(other) {
            return other.clone();
        }
        if other.is_at_most(self) { self.clone() } else { Self::derived("max", &[self, other]) }
    }

    /// The size of an axis in which two arrays meet, so that the two sizes are equal or one is 1.
    pub(super) fn broadcast(&self, other: &Self) -> Self {
        if self.is(1) || self == other {
            return other.clone();
        }
        if other.is(1) {
            return self.clone();
        }
        match (self.number(), other.number()) {
            (Some(fixed), _) | (_, Some(fixed)) => fixed.into(),
            _ => self.max(other),
        }
    }
}
