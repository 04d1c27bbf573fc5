//! Splits a SQL filter expression into tokens.

use crate::limits::MAX_SQL_TOKENS;
use crate::selector::field::Field;
use crate::selector::token::quoted;
use crate::selector::{Comparison, Number, Operator};
use crate::syntax::SyntaxError;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Field(Field),
    Text(String),
    Binary(Vec<u8>),
    Number(Number),
    /// One of [`KEYWORDS`], a parenthesis or a comma.
    Fixed(&'static str),
    Comparison(Comparison),
    Operator(Operator),
    End,
}

const KEYWORDS: [&str; 11] = ["AND", "ESCAPE", "FALSE", "IN", "IS", "LIKE", "NOT", "NULL", "OR", "TRUE", "UTC"];
/// The specification gives these a meaning that is not implemented.
const RESERVED: [&str; 9] = ["DATE", "EXISTS", "INF", "LEFT", "LOWER", "NAN", "RIGHT", "SUBSTRING", "UPPER"];

/// Longer symbols come before those that they start with.
const SYMBOLS: [(&str, Token); 15] = [
    ("<>", Token::Comparison(Comparison::NotEqual)),
    ("!=", Token::Comparison(Comparison::NotEqual)),
    ("<=", Token::Comparison(Comparison::AtMost)),
    (">=", Token::Comparison(Comparison::AtLeast)),
    ("<", Token::Comparison(Comparison::Less)),
    (">", Token::Comparison(Comparison::Greater)),
    ("=", Token::Comparison(Comparison::Equal)),
    ("+", Token::Operator(Operator::Add)),
    ("-", Token::Operator(Operator::Subtract)),
    ("*", Token::Operator(Operator::Multiply)),
    ("/", Token::Operator(Operator::RealDivide)),
    ("%", Token::Operator(Operator::Remainder)),
    ("(", Token::Fixed("(")),
    (")", Token::Fixed(")")),
    (",", Token::Fixed(",")),
];

/// What a text starts with and its length in bytes, or what is wrong there.
type Scanned<T> = Result<(T, usize), String>;

/// Each token with its offset. The last is `End`.
pub(super) fn tokenize(text: &str) -> Result<Vec<(Token, usize)>, SyntaxError> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        if tokens.len() == MAX_SQL_TOKENS {
            return Err(SyntaxError::new(at, format!("this is beyond the limit of {MAX_SQL_TOKENS} tokens")));
        }
        let (token, bytes) = token(rest).map_err(|message| SyntaxError::new(at, message))?;
        tokens.push((token, at));
        rest = rest[bytes..].trim_start();
    }
    tokens.push((Token::End, text.len()));
    Ok(tokens)
}

fn token(text: &str) -> Scanned<Token> {
    match text.chars().next() {
        Some(quote @ ('\'' | '"')) => {
            let (content, bytes) = quoted(text, quote).ok_or("this string has no closing quote")?;
            Ok((Token::Text(content), bytes))
        }
        Some('[') => delimited_name(text).map(|(name, bytes)| (Token::Field(Field::Property(name.into())), bytes)),
        Some('0') if text.starts_with("0x") => binary(text),
        Some('0'..='9') => number(text),
        Some('a'..='z' | 'A'..='Z') => word(text),
        _ => {
            let found = SYMBOLS.into_iter().find(|(symbol, _)| text.starts_with(symbol));
            let (symbol, token) = found.ok_or("this character has no meaning here; put a name that has it in [ ]")?;
            Ok((token, symbol.len()))
        }
    }
}

/// The letters, digits and underscores that `text` starts with.
fn leading_word(text: &str) -> &str {
    &text[..text.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(text.len())]
}

fn word(text: &str) -> Scanned<Token> {
    let word = leading_word(text);
    if let Some(rest) = text[word.len()..].strip_prefix('.') {
        let (name, bytes) = match leading_word(rest) {
            _ if rest.starts_with('[') => delimited_name(rest)?,
            name if name.starts_with(|first: char| first.is_ascii_alphabetic()) => (name.to_owned(), name.len()),
            _ => return Err("expected a name after the dot".to_owned()),
        };
        return Ok((Token::Field(qualified(word, &name)?), word.len() + 1 + bytes));
    }
    let is_word = |listed: &&str| word.eq_ignore_ascii_case(listed);
    match KEYWORDS.into_iter().find(is_word) {
        Some(keyword) if keyword == word => Ok((Token::Fixed(keyword), word.len())),
        Some(keyword) => Err(format!("write {keyword} in upper case, or [{word}] for a property of that name")),
        None if RESERVED.iter().any(is_word) => {
            Err(format!("this word is reserved and not supported; write [{word}] for a property of that name"))
        }
        None => Ok((Token::Field(Field::Property(word.into())), word.len())),
    }
}

fn qualified(section: &str, name: &str) -> Result<Field, &'static str> {
    match section {
        "a" | "application_properties" => Ok(Field::Property(name.into())),
        "p" | "properties" => Field::of_properties(&name.replace('_', "-"))
            .ok_or("the properties section has no such field; its names are like p.subject and p.reply_to"),
        "h" | "header" if name == "priority" => Ok(Field::Priority),
        "h" | "header" => Err("of the header, only the priority can be read"),
        "d" | "delivery_annotations" | "m" | "message_annotations" | "f" | "footer" => {
            Err("annotations and the footer cannot be read")
        }
        _ => Err("the sections are a, p and h; put a name that has a dot in [ ]"),
    }
}

/// Reads `[any name]`, in which a doubled bracket stands for one.
fn delimited_name(text: &str) -> Scanned<String> {
    let (mut name, mut characters) = (String::new(), text.char_indices().skip(1).peekable());
    while let Some((at, character)) = characters.next() {
        let is_lone_bracket =
            matches!(character, '[' | ']') && characters.next_if(|&(_, next)| next == character).is_none();
        match character {
            ']' if is_lone_bracket => return Ok((name, at + 1)),
            '[' if is_lone_bracket => return Err("write [[ for a bracket in a name".to_owned()),
            _ => name.push(character),
        }
    }
    Err("this name has no closing bracket".to_owned())
}

fn binary(text: &str) -> Scanned<Token> {
    let digits = leading_word(&text["0x".len()..]);
    let digit = |digit: &u8| b"0123456789ABCDEF".iter().position(|it| it == digit);
    let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
    let bytes = digits.as_bytes().chunks(2).map(byte).collect::<Option<Vec<_>>>().filter(|bytes| !bytes.is_empty());
    Ok((Token::Binary(bytes.ok_or("a binary is 0x and pairs of upper-case hex digits")?), "0x".len() + digits.len()))
}

fn number(text: &str) -> Scanned<Token> {
    // Where the digits end that follow one of `leads` at `at`, if there are any.
    let digits_after = |at: usize, leads: &[&str]| {
        leads.iter().find_map(|lead| {
            let digits = text[at..].strip_prefix(lead)?.bytes().take_while(u8::is_ascii_digit).count();
            (digits > 0).then_some(at + lead.len() + digits)
        })
    };
    let whole = digits_after(0, &[""]).unwrap_or_default();
    let fraction = digits_after(whole, &["."]);
    let end = fraction.map_or(whole, |at| digits_after(at, &["E", "E+", "E-", "e", "e+", "e-"]).unwrap_or(at));
    let (literal, rest) = text.split_at(end);
    if rest.starts_with('.') || !leading_word(rest).is_empty() {
        return Err("write a number as 12, 1.5 or 1.5E-3".to_owned());
    }
    let number = match fraction {
        None => literal.parse().ok().map(Number::Exact),
        Some(_) => literal.parse().ok().filter(|value: &f64| value.is_finite()).map(Number::Approximate),
    };
    Ok((Token::Number(number.ok_or("this number is too large")?), end))
}
