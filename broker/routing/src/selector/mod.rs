//! JMS selectors and AMQP filter expressions, and their evaluation in three-valued logic.

mod conditions;
mod field;
mod id;
mod key;
mod like;
mod number;
mod parse;
mod sql;
mod token;

use self::field::Field;
use self::id::Id;
use self::like::Like;
use self::number::{Comparison, Number, Operator};
use crate::Message;
use crate::budget::{Budget, OutOfSteps};
use crate::syntax::SyntaxError;

pub use self::key::keys_of;

#[derive(Debug)]
pub(crate) struct Selector(Expression);

#[derive(Debug)]
enum Expression {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    Binary(Vec<u8>),
    Field(Field),
    /// `UTC()`
    Now,
    /// Applied from left to right.
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Comparison, Box<[Self; 2]>),
    /// The value, the lower bound and the upper bound.
    Between {
        negated: bool,
        operands: Box<[Self; 3]>,
    },
    /// The choices are sorted.
    In(Box<Self>, Vec<String>),
    Like(Box<Self>, Like),
    /// These three follow the rules of filter expressions for types, where those above follow JMS.
    SqlCompare(Comparison, Box<[Self; 2]>),
    SqlIn(Box<Self>, Vec<Self>),
    SqlLike(Box<Self>, Like),
    /// The application property is there, even as a null. If an encoding is given, its value has that one.
    HasProperty(Box<str>, Option<Box<[u8]>>),
    IsNull(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

#[derive(Clone, Copy)]
enum Operand<'a> {
    /// A missing value, or the truth value "unknown".
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
    Id(Id<'a>),
    /// To a JMS selector, these two are as `Other`.
    Binary(&'a [u8]),
    Uuid([u8; 16]),
    /// A value of a type that selectors lack. It is not null, and equals nothing.
    Other,
}

/// `None` is unknown.
type Truth = Option<bool>;

impl Selector {
    pub(crate) fn parse(text: &str) -> Result<Self, SyntaxError> {
        parse::parse(text).map(Self)
    }

    pub(crate) fn parse_sql(text: &str) -> Result<Self, SyntaxError> {
        sql::parse(text).map(Self)
    }

    pub(crate) fn matches(&self, message: &Message, budget: &mut Budget) -> Result<bool, OutOfSteps> {
        Ok(self.0.evaluate(message, budget)?.truth() == Some(true))
    }
}

impl Expression {
    fn evaluate<'a>(&'a self, message: &'a Message, budget: &mut Budget) -> Result<Operand<'a>, OutOfSteps> {
        budget.spend(1)?;
        let mut value = |of: &'a Self| of.evaluate(message, budget);
        let truth = match self {
            Self::Null => None,
            Self::Bool(value) => Some(*value),
            Self::Number(number) => return Ok(Operand::Number(*number)),
            Self::Text(text) => return Ok(Operand::Text(text)),
            Self::Binary(bytes) => return Ok(Operand::Binary(bytes)),
            Self::Field(field) => return field.read(message, budget),
            Self::Now => return Ok(message.unix_ms().map_or(Operand::Null, field::exact)),
            Self::Arithmetic(first, rest) => {
                let mut result = value(first)?.number();
                for (operator, operand) in rest {
                    result =
                        result.zip(value(operand)?.number()).and_then(|(left, right)| left.apply(*operator, right));
                }
                return Ok(result.map_or(Operand::Null, Operand::Number));
            }
            Self::Compare(comparison, sides) => value(&sides[0])?.compare(*comparison, value(&sides[1])?, budget)?,
            Self::Between { negated, operands } => {
                let (middle, low, high) = (value(&operands[0])?, value(&operands[1])?, value(&operands[2])?);
                let (to_low, to_high) = match negated {
                    true => (Comparison::Less, Comparison::Greater),
                    false => (Comparison::AtLeast, Comparison::AtMost),
                };
                join(*negated, [middle.compare(to_low, low, budget), middle.compare(to_high, high, budget)])?
            }
            Self::In(operand, choices) => value(operand)?.test_text(budget, |text, budget| {
                budget.spend_on_bytes(text.len())?;
                Ok(choices.binary_search_by(|choice| choice.as_str().cmp(text)).is_ok())
            })?,
            Self::Like(operand, like) => {
                value(operand)?.test_text(budget, |text, budget| like.matches(text, budget))?
            }
            Self::SqlCompare(comparison, sides) => {
                value(&sides[0])?.sql_compare(*comparison, value(&sides[1])?, budget)?
            }
            Self::SqlIn(operand, choices) => match value(operand)? {
                Operand::Null => None,
                found => {
                    // An unknown choice is only unequal, as in RabbitMQ.
                    let equals = |choice: &'a Self| {
                        let equal = found.sql_compare(Comparison::Equal, choice.evaluate(message, budget)?, budget)?;
                        Ok(Some(equal == Some(true)))
                    };
                    join(true, choices.iter().map(equals))?
                }
            },
            Self::SqlLike(operand, like) => value(operand)?.sql_like(like, budget)?,
            Self::HasProperty(name, encoding) => {
                let found = message.read(budget)?.application_property(name);
                Some(
                    found.is_some_and(|found| encoding.as_deref().is_none_or(|it| found.to_encoded().as_bytes() == it)),
                )
            }
            Self::IsNull(operand) => Some(matches!(value(operand)?, Operand::Null)),
            Self::Not(operand) => value(operand)?.truth().map(|truth| !truth),
            Self::And(parts) => join(false, parts.iter().map(|part| value(part).map(Operand::truth)))?,
            Self::Or(parts) => join(true, parts.iter().map(|part| value(part).map(Operand::truth)))?,
        };
        Ok(truth.map_or(Operand::Null, Operand::Bool))
    }
}

/// Evaluates `OR` if `decisive` is true, and `AND` if it is false.
fn join(decisive: bool, parts: impl IntoIterator<Item = Result<Truth, OutOfSteps>>) -> Result<Truth, OutOfSteps> {
    let mut result = Some(!decisive);
    for part in parts {
        match part? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

impl Operand<'_> {
    fn truth(self) -> Truth {
        if let Self::Bool(truth) = self { Some(truth) } else { None }
    }

    fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Id(Id::Ulong(number)) => Some(Number::Exact(number.into())),
            _ => None,
        }
    }

    fn test_text(
        self,
        budget: &mut Budget,
        mut test: impl FnMut(&str, &mut Budget) -> Result<bool, OutOfSteps>,
    ) -> Result<Truth, OutOfSteps> {
        match self {
            Self::Null => Ok(None),
            Self::Text(text) => test(text, budget).map(Some),
            Self::Id(id) => id.any_spelling(budget, test).map(Some),
            _ => Ok(Some(false)),
        }
    }

    /// Values of unlike types are neither equal nor unequal.
    fn compare(self, comparison: Comparison, other: Self, budget: &mut Budget) -> Result<Truth, OutOfSteps> {
        if let (Some(left), Some(right)) = (self.number(), other.number()) {
            return Ok(Some(left.compare(comparison, right)));
        }
        let equal = match (self, other) {
            (Self::Null, _) | (_, Self::Null) => return Ok(None),
            _ if comparison.orders() => return Ok(Some(false)),
            (Self::Bool(left), Self::Bool(right)) => Some(left == right),
            (Self::Text(_) | Self::Id(_), Self::Text(_) | Self::Id(_)) => self.test_text(budget, |left, budget| {
                let equal = other.test_text(budget, |right, budget| {
                    budget.spend_on_bytes(left.len().min(right.len())).map(|()| left == right)
                })?;
                Ok(equal == Some(true))
            })?,
            _ => return Ok(Some(false)),
        };
        Ok(equal.map(|equal| equal == (comparison == Comparison::Equal)))
    }
}
