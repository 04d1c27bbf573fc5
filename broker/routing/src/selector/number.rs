//! Arithmetic and comparison, with Java's promotion of integers to floating point.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    /// Wide enough for both `long` and `ulong`.
    Exact(i128),
    Approximate(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    /// As in Java: integers give an integer.
    Divide,
    /// As in filter expressions: 7 / 2 is 3.5.
    RealDivide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Number {
    /// `None` if integers overflow, for the remainder of anything but integers, and for a zero divisor unless Java's
    /// floating point has an answer.
    pub(super) fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        if let (Self::Exact(left), Self::Exact(right)) = (self, other) {
            let result = match operator {
                Operator::Add => left.checked_add(right),
                Operator::Subtract => left.checked_sub(right),
                Operator::Multiply => left.checked_mul(right),
                Operator::Divide => left.checked_div(right),
                Operator::RealDivide => return Self::Approximate(left as f64).apply(operator, other),
                Operator::Remainder => left.checked_rem(right),
            };
            return result.map(Self::Exact);
        }
        let (left, right) = (self.approximate(), other.approximate());
        Some(Self::Approximate(match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::RealDivide if right == 0.0 => return None,
            Operator::Divide | Operator::RealDivide => left / right,
            Operator::Remainder => return None,
        }))
    }

    pub(super) fn compare(self, comparison: Comparison, other: Self) -> bool {
        let order = match (self, other) {
            (Self::Exact(left), Self::Exact(right)) => Some(left.cmp(&right)),
            _ => self.approximate().partial_cmp(&other.approximate()),
        };
        comparison.holds_for(order)
    }

    pub(super) fn approximate(self) -> f64 {
        match self {
            Self::Exact(value) => value as f64,
            Self::Approximate(value) => value,
        }
    }
}

impl Comparison {
    /// Values in no order are only unequal.
    pub(super) fn holds_for(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        }
    }

    pub(super) fn orders(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }
}
