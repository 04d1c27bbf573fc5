//! Topics, and the patterns that subscribe to them.

use serde::{Deserialize, Serialize};

use crate::address::{AddressError, validate_name};
use crate::limits::MAX_TOPIC_LEVELS;

/// Checks a published topic, in which `*` and `>` are plain characters.
pub fn validate_topic(topic: &str) -> Result<(), AddressError> {
    validate_name(topic)?;
    let separators = topic.bytes().filter(|byte| *byte == b'/').count();
    if separators < MAX_TOPIC_LEVELS { Ok(()) } else { Err(AddressError::TooManyLevels) }
}

/// `*` is one level, `abc*` one level with that start, and a final `>` one or more levels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern(Box<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level<'a> {
    Exact(&'a str),
    StartsWith(&'a str),
    Rest,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, AddressError> {
        validate_topic(text).map(|()| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn has_wildcards(&self) -> bool {
        self.levels().any(|level| !matches!(level, Level::Exact(_)))
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.includes(topic, topic.split('/').map(Level::Exact))
    }

    /// Whether every topic that `other` matches is matched by this pattern too.
    pub fn covers(&self, other: &Self) -> bool {
        self.includes(&other.0, other.levels())
    }

    /// Whether some topic matches both patterns.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mut ours, mut theirs) = (self.levels(), other.levels());
        let mut is_hidden = hides_from_wildcards(&self.0) || hides_from_wildcards(&other.0);
        loop {
            let share_level = match (ours.next(), theirs.next()) {
                (None, None) => return true,
                (Some(Level::Exact(a)), Some(Level::Exact(b))) => a == b,
                _ if is_hidden => false,
                (None, _) | (_, None) => false,
                (Some(Level::Rest), _) | (_, Some(Level::Rest)) => return true,
                (Some(Level::StartsWith(a)), Some(Level::StartsWith(b))) => a.starts_with(b) || b.starts_with(a),
                (Some(Level::StartsWith(start)), Some(Level::Exact(level)))
                | (Some(Level::Exact(level)), Some(Level::StartsWith(start))) => level.starts_with(start),
            };
            if !share_level {
                return false;
            }
            is_hidden = false;
        }
    }

    fn includes<'a>(&self, text: &str, mut theirs: impl Iterator<Item = Level<'a>>) -> bool {
        for (depth, ours) in self.levels().enumerate() {
            if depth == 0 && hides_from_wildcards(text) && !matches!(ours, Level::Exact(_)) {
                return false;
            }
            match (ours, theirs.next()) {
                (Level::Rest, Some(_)) => return true,
                (Level::Exact(ours), Some(Level::Exact(level))) if level == ours => {}
                (Level::StartsWith(start), Some(Level::Exact(level) | Level::StartsWith(level)))
                    if level.starts_with(start) => {}
                _ => return false,
            }
        }
        theirs.next().is_none()
    }

    pub(crate) fn levels(&self) -> impl Iterator<Item = Level<'_>> {
        let mut levels = self.0.split('/').peekable();
        std::iter::from_fn(move || {
            Some(match levels.next()? {
                ">" if levels.peek().is_none() => Level::Rest,
                level => level.strip_suffix('*').map_or(Level::Exact(level), Level::StartsWith),
            })
        })
    }
}

/// Whether a wildcard in the first level must not match this topic.
pub(crate) fn hides_from_wildcards(topic: &str) -> bool {
    topic.starts_with(['#', '$'])
}
