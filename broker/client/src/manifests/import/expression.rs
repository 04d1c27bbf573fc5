//! The regular expressions by which policies and permissions choose names.

use regex::Regex;
use regex_syntax::hir::{Hir, HirKind, Look};

use crate::limits::MAX_EXPRESSION_BRANCHES;

pub struct Expression {
    wanted: Regex,
    /// From a leading `^(?!…)`, which is the usual way to spare `amq.` names, and which the regex crate lacks.
    unwanted: Option<Regex>,
}

/// One name, or all names with that start.
#[derive(Debug, PartialEq)]
pub struct Stem {
    pub text: String,
    pub is_whole: bool,
}

#[derive(Clone, PartialEq)]
enum Part {
    Start,
    Text(String),
    Anything,
    End,
}

impl Expression {
    pub fn new(text: &str) -> Result<Self, String> {
        let split = text.strip_prefix("^(?!").and_then(|rest| {
            let with_lookahead =
                |(end, _)| Some((Regex::new(&format!("^(?:{})", &rest[..end])).ok()?, &rest[end + 1..]));
            rest.match_indices(')').find_map(with_lookahead)
        });
        // After a |, the lookahead might no longer apply.
        let (unwanted, wanted) = match split.filter(|(_, rest)| !has_branches(rest)) {
            Some((unwanted, rest)) => (Some(unwanted), format!("^{rest}")),
            None => (None, text.to_owned()),
        };
        let unreadable = |_| format!("the expression {text:?} is malformed, or looks around or refers back");
        Ok(Self { wanted: Regex::new(&wanted).map_err(unreadable)?, unwanted })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.wanted.is_match(name) && !self.unwanted.as_ref().is_some_and(|unwanted| unwanted.is_match(name))
    }

    /// All that it matches, if that can be listed.
    pub fn stems(&self) -> Option<Vec<Stem>> {
        let tree = regex_syntax::parse(self.wanted.as_str()).ok().filter(|_| self.unwanted.is_none())?;
        branches(&tree)?.iter().map(|parts| stem(parts)).collect()
    }
}

fn has_branches(text: &str) -> bool {
    let is_alternation = |tree: Hir| matches!(tree.kind(), HirKind::Alternation(_));
    text.contains('|') && regex_syntax::parse(&format!("^{text}")).map_or(true, is_alternation)
}

fn branches(tree: &Hir) -> Option<Vec<Vec<Part>>> {
    let only = |part| vec![vec![part]];
    let found = match tree.kind() {
        HirKind::Empty => vec![Vec::new()],
        HirKind::Look(Look::Start) => only(Part::Start),
        HirKind::Look(Look::End) => only(Part::End),
        HirKind::Literal(bytes) => only(Part::Text(String::from_utf8(bytes.0.to_vec()).ok()?)),
        HirKind::Repetition(_) if regex_syntax::parse(".*").is_ok_and(|anything| anything == *tree) => {
            only(Part::Anything)
        }
        HirKind::Capture(group) => branches(&group.sub)?,
        HirKind::Alternation(trees) => trees.iter().map(branches).collect::<Option<Vec<_>>>()?.concat(),
        HirKind::Concat(trees) => trees.iter().try_fold(vec![Vec::new()], |heads: Vec<Vec<Part>>, tree| {
            let tails = branches(tree).filter(|tails| heads.len() * tails.len() <= MAX_EXPRESSION_BRANCHES)?;
            Some(heads.iter().flat_map(|head| tails.iter().map(move |tail| [&head[..], tail].concat())).collect())
        })?,
        _ => return None,
    };
    (found.len() <= MAX_EXPRESSION_BRANCHES).then_some(found)
}

/// Without `^`, an expression matches anywhere in a name.
fn stem(parts: &[Part]) -> Option<Stem> {
    let after_start = parts.strip_prefix(&[Part::Start]);
    let (mut text, mut rest) = (String::new(), after_start.unwrap_or(parts));
    while let ([Part::Text(more), tail @ ..], Some(_)) = (rest, after_start) {
        text += more;
        rest = tail;
    }
    match rest {
        [Part::End] => Some(Stem { text, is_whole: after_start.is_some() }),
        [] | [Part::Anything] | [Part::Anything, Part::End] => Some(Stem { text, is_whole: false }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stems(text: &str) -> Option<String> {
        let show = |stem: &Stem| format!("{}{}", stem.text, if stem.is_whole { "" } else { "…" });
        Some(Expression::new(text).unwrap().stems()?.iter().map(show).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn names_and_starts_of_names_are_listed() {
        let cases = [(".*", "…"), ("^.*$", "…"), ("^$", ""), ("^orders", "orders…"), (r"^a\.(eu|us)$", "a.eu a.us")];
        for (text, expected) in cases.into_iter().chain([(r"^(amq\.gen.*|jobs)$", "amq.gen… jobs")]) {
            assert_eq!(stems(text).as_deref(), Some(expected), "{text}");
        }
        for text in ["orders", "^a.b", "^a.*b", "^a|b", "^a+", "(?i)^a", "^(?!a).*", &"(ab|cd)".repeat(40)] {
            assert_eq!(stems(text), None, "{text}");
        }
    }

    #[test]
    fn a_leading_negative_lookahead_is_understood_and_no_other() {
        let expression = Expression::new(r"^(?!(amq|tmp)\.).*s$").unwrap();
        assert_eq!(["jobs", "amq.jobs", "job"].map(|name| expression.matches(name)), [true, false, false]);
        assert!(["a(?!b)", "^(?!a)bc|de", "("].iter().all(|text| Expression::new(text).is_err()));
    }
}
