//! `LIKE` patterns.

use crate::budget::{Budget, OutOfSteps};

#[derive(Debug)]
pub(super) struct Like(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Text(String),
    /// `_`
    One,
    /// `%`
    Any,
}

impl Like {
    /// `None` if the pattern ends in the escape character.
    pub(super) fn new(pattern: &str, escape: Option<char>) -> Option<Self> {
        let mut pieces = Vec::new();
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let plain = match character {
                _ if Some(character) == escape => characters.next()?,
                '_' | '%' => {
                    pieces.push(if character == '_' { Piece::One } else { Piece::Any });
                    continue;
                }
                plain => plain,
            };
            match pieces.last_mut() {
                Some(Piece::Text(text)) => text.push(plain),
                _ => pieces.push(Piece::Text(plain.into())),
            }
        }
        Some(Self(pieces))
    }

    pub(super) fn prefix(text: &str) -> Self {
        Self(vec![Piece::Text(text.to_owned()), Piece::Any])
    }

    pub(super) fn suffix(text: &str) -> Self {
        Self(vec![Piece::Any, Piece::Text(text.to_owned())])
    }

    /// Backtracks only to the latest `%`, since it can absorb whatever an earlier one could.
    pub(super) fn matches(&self, mut text: &str, budget: &mut Budget) -> Result<bool, OutOfSteps> {
        let mut pieces = &self.0[..];
        let mut retry = None;
        loop {
            budget.spend(1)?;
            let rest = match pieces {
                [] if text.is_empty() => return Ok(true),
                [] => None,
                [Piece::Any] => return Ok(true),
                [Piece::Any, Piece::Text(end)] => {
                    budget.spend_on_bytes(end.len())?;
                    return Ok(text.ends_with(end));
                }
                [Piece::Any, after @ ..] => {
                    retry = Some((after, text));
                    Some(text)
                }
                [Piece::One, ..] => without_first_character(text),
                [Piece::Text(start), ..] => {
                    budget.spend_on_bytes(start.len())?;
                    text.strip_prefix(start)
                }
            };
            (pieces, text) = match rest {
                Some(rest) => (&pieces[1..], rest),
                None => {
                    retry = retry.and_then(|(after, text)| Some((after, without_first_character(text)?)));
                    let Some(again) = retry else { return Ok(false) };
                    again
                }
            };
        }
    }
}

fn without_first_character(text: &str) -> Option<&str> {
    let mut characters = text.chars();
    characters.next().map(|_| characters.as_str())
}
