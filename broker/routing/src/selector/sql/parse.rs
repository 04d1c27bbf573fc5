//! The grammar of SQL filter expressions, by recursive descent. It checks no types: an operand of the wrong type is
//! unknown when it is evaluated.

use super::token::{Token, tokenize};
use crate::limits::MAX_SELECTOR_DEPTH;
use crate::selector::field::Field;
use crate::selector::like::Like;
use crate::selector::{Expression, Number, Operator};
use crate::syntax::SyntaxError;

type Parsed = Result<Expression, SyntaxError>;

pub(in crate::selector) fn parse(text: &str) -> Parsed {
    let mut parser = Parser { tokens: tokenize(text)?, position: 0, depth: 0 };
    let expression = parser.or()?;
    if *parser.peek() == Token::End { Ok(expression) } else { Err(parser.expected("AND, OR or the end")) }
}

struct Parser {
    tokens: Vec<(Token, usize)>,
    /// Never moves past `End`, so there is always a token to look at.
    position: usize,
    depth: usize,
}

impl Parser {
    fn or(&mut self) -> Parsed {
        self.joined("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.joined("AND", Self::not, Expression::And)
    }

    /// A chain is kept flat, so that its length adds nothing to the depth of the tree.
    fn joined(&mut self, by: &str, part: fn(&mut Self) -> Parsed, join: fn(Vec<Expression>) -> Expression) -> Parsed {
        let mut parts = self.separated(by, part)?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn separated(&mut self, by: &str, part: fn(&mut Self) -> Parsed) -> Result<Vec<Expression>, SyntaxError> {
        let mut parts = vec![part(self)?];
        while self.take(by) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn not(&mut self) -> Parsed {
        if self.take("NOT") { Ok(Expression::Not(self.nested(Self::not)?.into())) } else { self.predicate() }
    }

    fn predicate(&mut self) -> Parsed {
        let start = self.offset();
        let left = self.sum()?;
        if let Token::Comparison(comparison) = *self.peek() {
            self.position += 1;
            return Ok(Expression::SqlCompare(comparison, [left, self.sum()?].into()));
        }
        let tests_null = self.take("IS");
        let negated = self.take("NOT");
        let test = if tests_null {
            self.expect("NULL")?;
            if !matches!(left, Expression::Field(_)) {
                return Err(SyntaxError::new(start, "IS NULL applies to a name"));
            }
            Expression::IsNull(left.into())
        } else if self.take("IN") {
            self.expect("(")?;
            let choices = self.separated(",", Self::sum)?;
            self.expect(")")?;
            Expression::SqlIn(left.into(), choices)
        } else if self.take("LIKE") {
            Expression::SqlLike(left.into(), self.like()?)
        } else if matches!(self.peek(), Token::Field(Field::Property(name)) if name.eq_ignore_ascii_case("BETWEEN")) {
            return Err(SyntaxError::new(self.offset(), "there is no BETWEEN; write >= and <="));
        } else if negated {
            return Err(self.expected("IN or LIKE"));
        } else {
            return Ok(left);
        };
        Ok(if negated { Expression::Not(test.into()) } else { test })
    }

    fn like(&mut self) -> Result<Like, SyntaxError> {
        let pattern_at = self.offset();
        let pattern = self.string()?;
        if pattern.contains(|character: char| character.is_ascii_control()) {
            return Err(SyntaxError::new(pattern_at, "a pattern cannot have control characters"));
        }
        let mut escape = None;
        if self.take("ESCAPE") {
            let at = self.offset();
            escape = Some(self.string()?.parse().map_err(|_| SyntaxError::new(at, "ESCAPE takes one character"))?);
        }
        Like::new(&pattern, escape).ok_or_else(|| SyntaxError::new(pattern_at, "this pattern ends in its escape"))
    }

    fn string(&mut self) -> Result<String, SyntaxError> {
        let Token::Text(text) = self.peek().clone() else { return Err(self.expected("a string")) };
        self.position += 1;
        Ok(text)
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(&[Operator::Add, Operator::Subtract], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic(&[Operator::Multiply, Operator::RealDivide, Operator::Remainder], Self::signed)
    }

    fn arithmetic(&mut self, operators: &[Operator], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let (first, mut rest) = (operand(self)?, Vec::new());
        while let Token::Operator(operator) = *self.peek()
            && operators.contains(&operator)
        {
            self.position += 1;
            rest.push((operator, operand(self)?));
        }
        Ok(if rest.is_empty() { first } else { Expression::Arithmetic(first.into(), rest) })
    }

    fn signed(&mut self) -> Parsed {
        let sign = match self.peek() {
            Token::Operator(Operator::Add) => 1,
            Token::Operator(Operator::Subtract) => -1,
            _ => return self.primary(),
        };
        self.position += 1;
        let by_sign = vec![(Operator::Multiply, Expression::Number(Number::Exact(sign)))];
        Ok(Expression::Arithmetic(self.nested(Self::signed)?.into(), by_sign))
    }

    fn primary(&mut self) -> Parsed {
        if self.take("(") {
            let inner = self.nested(Self::or)?;
            return self.expect(")").map(|()| inner);
        }
        if self.take("UTC") {
            self.expect("(")?;
            return self.expect(")").map(|()| Expression::Now);
        }
        let expression = match self.peek().clone() {
            Token::Field(field) => Expression::Field(field),
            Token::Text(text) => Expression::Text(text),
            Token::Binary(bytes) => Expression::Binary(bytes),
            Token::Number(number) => Expression::Number(number),
            Token::Fixed("TRUE") => Expression::Bool(true),
            Token::Fixed("FALSE") => Expression::Bool(false),
            Token::Fixed("NULL") => return Err(SyntaxError::new(self.offset(), "write IS NULL or IS NOT NULL")),
            _ => return Err(self.expected("a name, a value or (")),
        };
        self.position += 1;
        Ok(expression)
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_SELECTOR_DEPTH {
            let message = format!("this is nested deeper than the limit of {MAX_SELECTOR_DEPTH} levels");
            return Err(SyntaxError::new(self.offset(), message));
        }
        self.depth += 1;
        let expression = inner(self);
        self.depth -= 1;
        expression
    }

    fn peek(&self) -> &Token {
        &self.tokens[self.position].0
    }

    fn offset(&self) -> usize {
        self.tokens[self.position].1
    }

    fn take(&mut self, fixed: &str) -> bool {
        let found = matches!(self.peek(), Token::Fixed(next) if *next == fixed);
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, fixed: &str) -> Result<(), SyntaxError> {
        if self.take(fixed) { Ok(()) } else { Err(self.expected(fixed)) }
    }

    fn expected(&self, description: &str) -> SyntaxError {
        SyntaxError::new(self.offset(), format!("expected {description}"))
    }
}
