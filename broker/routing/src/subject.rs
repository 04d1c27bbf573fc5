//! Dotted subject patterns: `*` is one word and `#` any number of words.

use crate::budget::{Budget, OutOfSteps};

/// An empty subject has no words, as in AMQP 0-9-1.
#[derive(Clone, Copy)]
pub(crate) struct Words<'a>(Option<&'a str>);

impl<'a> Words<'a> {
    pub(crate) fn of(text: &'a str) -> Self {
        Self(Some(text).filter(|text| !text.is_empty()))
    }

    fn bytes(self) -> usize {
        self.0.map_or(0, str::len)
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    #[inline]
    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.take()?;
        let Some(dot) = text.bytes().position(|byte| byte == b'.') else { return Some(text) };
        self.0 = Some(&text[dot + 1..]);
        Some(&text[..dot])
    }
}

/// Backtracks only to the latest `#`, since it can absorb whatever an earlier one could.
pub(crate) fn matches(pattern: &str, subject: Option<&str>, budget: &mut Budget) -> Result<bool, OutOfSteps> {
    let Some(subject) = subject else { return Ok(pattern == "#") };
    // Charged in advance, as one word may be the whole subject.
    budget.spend_on_bytes(subject.len())?;
    let (mut wanted, mut words) = (Words::of(pattern), Words::of(subject));
    let mut retry = None;
    loop {
        let next = wanted.next();
        if next == Some("#") {
            budget.spend(1)?;
            if wanted.0.is_none() {
                return Ok(true);
            }
            retry = Some((wanted, words));
            continue;
        }
        let unread_bytes = words.bytes();
        let word = words.next();
        budget.spend_on_bytes(next.map_or(0, str::len) + unread_bytes - words.bytes())?;
        match (next, word) {
            (None, None) => return Ok(true),
            (Some(_), None) => return Ok(false),
            (Some(next), Some(word)) if next == "*" || next == word => {}
            _ => {
                let Some((after, absorbed)) = &mut retry else { return Ok(false) };
                absorbed.next();
                (wanted, words) = (*after, *absorbed);
            }
        }
    }
}
