//! The JMS selector grammar, by recursive descent.

use std::ops::Range;

use super::field::Field;
use super::like::Like;
use super::token::{Keyword, Spanned, Token, hyphenated_name_bytes, tokenize};
use super::{Expression, Number, Operator, SyntaxError};
use crate::limits::MAX_SELECTOR_DEPTH;

type Parsed = Result<Subtree, SyntaxError>;

pub(super) fn parse(text: &str) -> Result<Expression, SyntaxError> {
    let mut parser = Parser { text, tokens: tokenize(text)?, position: 0, depth: 0 };
    if *parser.peek() == Token::End {
        return Ok(Expression::Bool(true));
    }
    let node = parser.or()?;
    parser.expect(Token::End, "AND, OR or the end")?;
    parser.typed(node, Type::Condition)
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Number,
    Text,
}

struct Subtree {
    expression: Expression,
    span: Range<usize>,
}

impl Subtree {
    /// `None` if the type depends on the message.
    fn known_type(&self) -> Option<Type> {
        match self.expression {
            Expression::Null | Expression::Field(_) => None,
            Expression::Text(_) => Some(Type::Text),
            Expression::Number(_) | Expression::Arithmetic(..) => Some(Type::Number),
            _ => Some(Type::Condition),
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Spanned>,
    position: usize,
    depth: usize,
}

impl Parser<'_> {
    fn or(&mut self) -> Parsed {
        self.joined(Keyword::Or, Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.joined(Keyword::And, Self::not, Expression::And)
    }

    /// A chain is kept flat, so that its length adds nothing to the depth of the tree.
    fn joined(
        &mut self,
        by: Keyword,
        part: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let start = self.offset();
        let first = part(self)?;
        if *self.peek() != Token::Keyword(by) {
            return Ok(first);
        }
        let mut parts = vec![self.typed(first, Type::Condition)?];
        while self.take(Token::Keyword(by)) {
            parts.push(self.parse_as(part, Type::Condition)?);
        }
        Ok(self.node(start, join(parts)))
    }

    fn not(&mut self) -> Parsed {
        let start = self.offset();
        if !self.take(Token::Keyword(Keyword::Not)) {
            return self.predicate();
        }
        let operand = self.parse_as(|parser| parser.nested(Self::not), Type::Condition)?;
        Ok(self.node(start, Expression::Not(operand.into())))
    }

    fn predicate(&mut self) -> Parsed {
        let start = self.offset();
        let left = self.sum()?;
        let negate_if = |negated, test: Expression| if negated { Expression::Not(test.into()) } else { test };
        let expression = if let Token::Comparison(comparison) = *self.peek() {
            self.position += 1;
            let right = self.sum()?;
            let operands = if comparison.orders() {
                [self.typed(left, Type::Number)?, self.typed(right, Type::Number)?]
            } else if [&left, &right].iter().any(|side| matches!(side.known_type(), Some(Type::Text | Type::Condition)))
            {
                [self.rejoin(left).expression, self.rejoin(right).expression]
            } else {
                [left.expression, right.expression]
            };
            Expression::Compare(comparison, operands.into())
        } else if self.take(Token::Keyword(Keyword::Is)) {
            let negated = self.take(Token::Keyword(Keyword::Not));
            self.expect(Token::Keyword(Keyword::Null), "NULL")?;
            negate_if(negated, Expression::IsNull(self.rejoin(left).expression.into()))
        } else {
            let negated = self.take(Token::Keyword(Keyword::Not));
            if self.take(Token::Keyword(Keyword::Between)) {
                self.between(left, negated)?
            } else if self.take(Token::Keyword(Keyword::In)) {
                negate_if(negated, Expression::In(self.typed(left, Type::Text)?.into(), self.list()?))
            } else if self.take(Token::Keyword(Keyword::Like)) {
                negate_if(negated, Expression::Like(self.typed(left, Type::Text)?.into(), self.like()?))
            } else if negated {
                return Err(self.expected("BETWEEN, IN or LIKE"));
            } else {
                return Ok(left);
            }
        };
        Ok(self.node(start, expression))
    }

    fn between(&mut self, value: Subtree, negated: bool) -> Result<Expression, SyntaxError> {
        let value = self.typed(value, Type::Number)?;
        let low = self.parse_as(Self::sum, Type::Number)?;
        self.expect(Token::Keyword(Keyword::And), "AND")?;
        let high = self.parse_as(Self::sum, Type::Number)?;
        Ok(Expression::Between { negated, operands: [value, low, high].into() })
    }

    fn list(&mut self) -> Result<Vec<String>, SyntaxError> {
        self.expect(Token::Open, "(")?;
        let mut choices = vec![self.string()?];
        while self.take(Token::Comma) {
            choices.push(self.string()?);
        }
        self.expect(Token::Close, "a comma or )")?;
        choices.sort_unstable();
        Ok(choices)
    }

    fn like(&mut self) -> Result<Like, SyntaxError> {
        let pattern_at = self.offset();
        let pattern = self.string()?;
        let mut escape = None;
        if self.take(Token::Keyword(Keyword::Escape)) {
            let at = self.offset();
            escape = Some(self.string()?.parse().map_err(|_| SyntaxError::new(at, "ESCAPE takes one character"))?);
        }
        Like::new(&pattern, escape).ok_or_else(|| SyntaxError::new(pattern_at, "this pattern ends in its escape"))
    }

    fn string(&mut self) -> Result<String, SyntaxError> {
        let Token::Text(text) = self.peek().clone() else { return Err(self.expected("a string in single quotes")) };
        self.position += 1;
        Ok(text)
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic([Operator::Add, Operator::Subtract], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic([Operator::Multiply, Operator::Divide], Self::signed)
    }

    fn arithmetic(&mut self, operators: [Operator; 2], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let start = self.offset();
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = operators.into_iter().find(|operator| self.take(Token::Operator(*operator))) {
            rest.push((operator, self.parse_as(operand, Type::Number)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(self.node(start, Expression::Arithmetic(self.typed(first, Type::Number)?.into(), rest)))
    }

    fn signed(&mut self) -> Parsed {
        let start = self.offset();
        let sign = match self.peek() {
            Token::Operator(Operator::Add) => 1,
            Token::Operator(Operator::Subtract) => -1,
            _ => return self.primary(),
        };
        self.position += 1;
        let operand = self.parse_as(|parser| parser.nested(Self::signed), Type::Number)?;
        let by_sign = vec![(Operator::Multiply, Expression::Number(Number::Exact(sign)))];
        Ok(self.node(start, Expression::Arithmetic(operand.into(), by_sign)))
    }

    fn primary(&mut self) -> Parsed {
        let start = self.offset();
        if self.take(Token::Open) {
            let inner = self.nested(Self::or)?;
            self.expect(Token::Close, ")")?;
            return Ok(inner);
        }
        let expression = match self.peek() {
            Token::Name(name) => Expression::Field(Field::named(name)),
            Token::Text(text) => Expression::Text(text.clone()),
            Token::Number(number) => Expression::Number(*number),
            Token::Keyword(Keyword::True) => Expression::Bool(true),
            Token::Keyword(Keyword::False) => Expression::Bool(false),
            Token::Keyword(Keyword::Null) => Expression::Null,
            _ => return Err(self.expected("a name, a value or (")),
        };
        self.position += 1;
        Ok(self.node(start, expression))
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_SELECTOR_DEPTH {
            let message = format!("this is nested deeper than the limit of {MAX_SELECTOR_DEPTH} levels");
            return Err(SyntaxError::new(self.offset(), message));
        }
        self.depth += 1;
        let node = inner(self);
        self.depth -= 1;
        node
    }

    fn parse_as(&mut self, part: fn(&mut Self) -> Parsed, wanted: Type) -> Result<Expression, SyntaxError> {
        let node = part(self)?;
        self.typed(node, wanted)
    }

    fn typed(&self, node: Subtree, wanted: Type) -> Result<Expression, SyntaxError> {
        let node = if wanted == Type::Number { node } else { self.rejoin(node) };
        if node.known_type().is_none_or(|found| found == wanted) {
            return Ok(node.expression);
        }
        let message = match wanted {
            Type::Condition => "expected a condition, not a number or a string",
            Type::Number => "expected a number; strings and booleans allow only = and <>",
            Type::Text => "IN and LIKE apply to strings",
        };
        Err(SyntaxError::new(node.span.start, message))
    }

    /// Reads an unspaced subtraction such as `sales-region` as one name.
    fn rejoin(&self, node: Subtree) -> Subtree {
        let text = &self.text[node.span.clone()];
        if hyphenated_name_bytes(text) != Some(text.len()) {
            return node;
        }
        Subtree { expression: Expression::Field(Field::named(text)), span: node.span }
    }

    /// A subtree that spans from `start` to the end of the last token taken.
    fn node(&self, start: usize, expression: Expression) -> Subtree {
        Subtree { expression, span: start..self.tokens[self.position - 1].1.end }
    }

    fn peek(&self) -> &Token {
        &self.tokens[self.position].0
    }

    fn offset(&self) -> usize {
        self.tokens[self.position].1.start
    }

    /// Never moves past `End`, so there is always a token to look at.
    fn take(&mut self, token: Token) -> bool {
        let found = *self.peek() == token;
        self.position += usize::from(found && token != Token::End);
        found
    }

    fn expect(&mut self, token: Token, description: &str) -> Result<(), SyntaxError> {
        if self.take(token) { Ok(()) } else { Err(self.expected(description)) }
    }

    fn expected(&self, description: &str) -> SyntaxError {
        SyntaxError::new(self.offset(), format!("expected {description}"))
    }
}
