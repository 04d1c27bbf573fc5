//! How filter expressions compare values. Unlike selectors, they take a string, a symbol, a binary and a UUID for
//! their bytes, and order those.

use crate::budget::{Budget, OutOfSteps};
use crate::selector::like::Like;
use crate::selector::{Comparison, Operand, Truth};

impl Operand<'_> {
    /// Values of unlike types are unequal, and in no order.
    pub(in crate::selector) fn sql_compare(
        self,
        comparison: Comparison,
        other: Self,
        budget: &mut Budget,
    ) -> Result<Truth, OutOfSteps> {
        let order = match (self, other) {
            (Self::Null, _) | (_, Self::Null) => return Ok(None),
            (Self::Number(left), Self::Number(right)) => return Ok(Some(left.compare(comparison, right))),
            (Self::Bool(left), Self::Bool(right)) if !comparison.orders() => Some(left.cmp(&right)),
            _ => match self.bytes().zip(other.bytes()) {
                Some((left, right)) => {
                    budget.spend_on_bytes(left.len().min(right.len()))?;
                    Some(left.cmp(right))
                }
                None => None,
            },
        };
        Ok(Some(comparison.holds_for(order)))
    }

    /// Unknown for anything but text. A binary that is UTF-8 counts as text, since a `user-id` is one.
    pub(in crate::selector) fn sql_like(self, like: &Like, budget: &mut Budget) -> Result<Truth, OutOfSteps> {
        let text = match self {
            Self::Text(text) => Some(text),
            Self::Binary(bytes) => {
                budget.spend_on_bytes(bytes.len())?;
                str::from_utf8(bytes).ok()
            }
            _ => None,
        };
        text.map(|text| like.matches(text, budget)).transpose()
    }

    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Binary(bytes) => Some(bytes),
            Self::Uuid(bytes) => Some(bytes),
            _ => None,
        }
    }
}
