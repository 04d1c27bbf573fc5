//! Splits a selector into tokens.

use std::ops::Range;

use super::{Comparison, Number, Operator, SyntaxError};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Name(String),
    Text(String),
    Number(Number),
    Keyword(Keyword),
    Comparison(Comparison),
    Operator(Operator),
    Open,
    Close,
    Comma,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Keyword {
    And,
    Between,
    Escape,
    False,
    In,
    Is,
    Like,
    Not,
    Null,
    Or,
    True,
}

const KEYWORDS: [(&str, Keyword); 11] = [
    ("AND", Keyword::And),
    ("BETWEEN", Keyword::Between),
    ("ESCAPE", Keyword::Escape),
    ("FALSE", Keyword::False),
    ("IN", Keyword::In),
    ("IS", Keyword::Is),
    ("LIKE", Keyword::Like),
    ("NOT", Keyword::Not),
    ("NULL", Keyword::Null),
    ("OR", Keyword::Or),
    ("TRUE", Keyword::True),
];

/// Longer symbols come before those that they start with.
const SYMBOLS: [(&str, Token); 13] = [
    ("<>", Token::Comparison(Comparison::NotEqual)),
    ("<=", Token::Comparison(Comparison::AtMost)),
    (">=", Token::Comparison(Comparison::AtLeast)),
    ("<", Token::Comparison(Comparison::Less)),
    (">", Token::Comparison(Comparison::Greater)),
    ("=", Token::Comparison(Comparison::Equal)),
    ("+", Token::Operator(Operator::Add)),
    ("-", Token::Operator(Operator::Subtract)),
    ("*", Token::Operator(Operator::Multiply)),
    ("/", Token::Operator(Operator::Divide)),
    ("(", Token::Open),
    (")", Token::Close),
    (",", Token::Comma),
];

pub(super) type Spanned = (Token, Range<usize>);

/// The last token is `End`.
pub(super) fn tokenize(text: &str) -> Result<Vec<Spanned>, SyntaxError> {
    let mut tokens = Vec::new();
    let mut at = skip_blanks(text, 0)?;
    while at < text.len() {
        match hyphenated_name_bytes(&text[at..]).map(|bytes| at..at + bytes) {
            None => tokens.push(token(text, at)?),
            // The parser joins a subtraction into a name again where a number would make no sense.
            Some(span) => match as_subtraction(text, span.clone()) {
                Some(parts) => tokens.extend(parts),
                None => tokens.push((Token::Name(text[span.clone()].to_owned()), span)),
            },
        }
        at = skip_blanks(text, tokens.last().map_or(text.len(), |(_, span)| span.end))?;
    }
    tokens.push((Token::End, at..at));
    Ok(tokens)
}

/// The length of the name such as `sales-region` that `text` starts with.
pub(super) fn hyphenated_name_bytes(text: &str) -> Option<usize> {
    let first = if text.starts_with(starts_name) { word_bytes(text) } else { return None };
    let mut end = first;
    while let Some(part @ 1..) = text[end..].strip_prefix('-').map(word_bytes) {
        end += 1 + part;
    }
    (end > first).then_some(end)
}

/// `None` for names such as `is-urgent` and `x-2fa`, which cannot be read as arithmetic.
fn as_subtraction(text: &str, span: Range<usize>) -> Option<Vec<Spanned>> {
    let mut parts = Vec::new();
    let mut at = span.start;
    while at < span.end {
        let part = token(text, at).ok()?;
        at = part.1.end;
        parts.push(part);
    }
    let keywords = parts.iter().filter(|(token, _)| matches!(token, Token::Keyword(_))).count();
    let is_signed_bound =
        matches!(parts[..], [(Token::Keyword(Keyword::Between | Keyword::And), _), _, (Token::Number(_), _)]);
    (keywords == 0 || is_signed_bound).then_some(parts)
}

fn starts_name(character: char) -> bool {
    character.is_alphabetic() || matches!(character, '_' | '$' | '¢'..='¥' | '₠'..='₿')
}

fn word_bytes(text: &str) -> usize {
    text.find(|next: char| !(starts_name(next) || next.is_numeric() || next == '.')).unwrap_or(text.len())
}

fn skip_blanks(text: &str, mut at: usize) -> Result<usize, SyntaxError> {
    loop {
        let rest = text[at..].trim_start();
        at = text.len() - rest.len();
        if let Some(comment) = rest.strip_prefix("/*") {
            at += "/**/".len() + comment.find("*/").ok_or_else(|| SyntaxError::new(at, "this comment never ends"))?;
        } else if let Some(line_bytes) = rest.strip_prefix("--").and_then(|comment| comment.find('\n')) {
            // `--` starts a comment only if a line break follows, so `a--1` stays arithmetic.
            at += "--".len() + line_bytes;
        } else {
            return Ok(at);
        }
    }
}

fn token(text: &str, at: usize) -> Result<Spanned, SyntaxError> {
    let rest = &text[at..];
    let fault = |message| SyntaxError::new(at, message);
    let (token, bytes) = if rest.starts_with('\'') {
        let (text, bytes) = quoted(rest, '\'').ok_or_else(|| fault("this string has no closing quote"))?;
        (Token::Text(text), bytes)
    } else if rest.starts_with('"') {
        let (name, bytes) = quoted(rest, '"').ok_or_else(|| fault("this name has no closing quote"))?;
        (Token::Name(name), bytes)
    } else if rest.strip_prefix('.').unwrap_or(rest).starts_with(|next: char| next.is_ascii_digit()) {
        let bytes = number_bytes(rest);
        (Token::Number(number(&rest[..bytes]).ok_or_else(|| fault("this is not a number of at most 64 bits"))?), bytes)
    } else if rest.starts_with(starts_name) {
        let word = &rest[..word_bytes(rest)];
        let keyword = KEYWORDS.iter().find(|(spelling, _)| word.eq_ignore_ascii_case(spelling));
        (keyword.map_or_else(|| Token::Name(word.to_owned()), |(_, keyword)| Token::Keyword(*keyword)), word.len())
    } else if let Some((symbol, token)) = SYMBOLS.into_iter().find(|(symbol, _)| rest.starts_with(symbol)) {
        (token, symbol.len())
    } else if rest.starts_with("!=") {
        return Err(fault("write <> instead of !="));
    } else {
        return Err(fault("this character has no meaning in a selector"));
    };
    Ok((token, at..at + bytes))
}

/// The content, in which a doubled quote stands for one, and the length with the quotes.
pub(super) fn quoted(text: &str, quote: char) -> Option<(String, usize)> {
    let mut content = String::new();
    let mut rest = text.strip_prefix(quote)?;
    loop {
        let (part, after) = rest.split_once(quote)?;
        content.push_str(part);
        let Some(more) = after.strip_prefix(quote) else { return Some((content, text.len() - after.len())) };
        content.push(quote);
        rest = more;
    }
}

fn number_bytes(text: &str) -> usize {
    let bytes = word_bytes(text);
    let (word, rest) = text.split_at(bytes);
    let awaits_exponent = word.ends_with(['e', 'E']) && !word.contains(['x', 'X']);
    bytes + rest.strip_prefix(['+', '-']).filter(|_| awaits_exponent).map_or(0, |digits| 1 + word_bytes(digits))
}

/// Reads one of Java's numeric literals.
fn number(word: &str) -> Option<Number> {
    let word = word.to_ascii_lowercase().replace('_', "");
    let integer = |digits: &str, radix| u64::from_str_radix(digits.strip_suffix('l').unwrap_or(digits), radix).ok();
    let exact = if let Some(digits) = word.strip_prefix("0x") {
        integer(digits, 16)
    } else if let Some(digits) = word.strip_prefix("0b") {
        integer(digits, 2)
    } else if word.contains(['.', 'e', 'f', 'd']) {
        let value = match word.strip_suffix('f') {
            Some(single) => single.parse::<f32>().ok()?.into(),
            None => word.strip_suffix('d').unwrap_or(&word).parse::<f64>().ok()?,
        };
        return value.is_finite().then_some(Number::Approximate(value));
    } else {
        integer(&word, if word.starts_with('0') { 8 } else { 10 })
    };
    exact.map(|value| Number::Exact(value.into()))
}
