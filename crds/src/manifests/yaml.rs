//! Parses YAML, and so JSON, into trees that remember their lines.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{fmt, panic, thread};

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Budget, Error, NonFiniteFloatPolicy, Options, Spanned};

use super::Fault;
use crate::bounds::{
    HINT_REACH_LINES, MAX_DOCUMENTS_PER_FILE, MAX_NESTING_LEVELS, MAX_NODES_PER_FILE, MAX_SCALAR_BYTES_PER_FILE,
    PARSED_DOCUMENTS_AHEAD, PARSER_STACK_BYTES,
};

pub(super) const NO_BREAK_SPACE: char = '\u{a0}';
pub(super) const HAS_NO_BREAK_SPACE: &str = "has a no-break space: type a plain one in its place";

pub(super) struct Node {
    /// For a field, the line of its name.
    pub line: u64,
    pub content: Content,
}

pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    /// Without the fields that are null, which Kubernetes drops too.
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn fields(&self) -> &[(String, Node)] {
        if let Content::Map(fields) = &self.content { fields } else { &[] }
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.fields().iter().find(|(key, _)| key == name).map(|(_, node)| node)
    }

    pub fn take(&mut self, name: &str) -> Option<Node> {
        let Content::Map(fields) = &mut self.content else { return None };
        Some(fields.remove(fields.iter().position(|(key, _)| key == name)?).1)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Content::Scalar(value) = &self.content { value.as_str() } else { None }
    }

    /// The line of a path such as `spec.subscriptions[1].topic`, or of as much of it as is there.
    pub fn line_of(&self, path: &str) -> u64 {
        let mut node = self;
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let next = match &node.content {
                Content::List(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
                _ => node.get(step),
            };
            let Some(next) = next else { break };
            node = next;
        }
        node.line
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(fields) => fields.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }
}

thread_local! {
/// Where the parser's thread sends each document.
static DOCUMENTS: RefCell<Option<SyncSender<Node>>> = const { RefCell::new(None) };
}

/// A document that was sent on as soon as it was parsed. Trees take many times the room of their text, so a file's
/// must not be in memory all at once.
struct Sent;

impl<'de> Deserialize<'de> for Sent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let node = Node::deserialize(deserializer)?;
        // The receiver is gone only if its thread has panicked.
        DOCUMENTS.with_borrow(|documents| documents.as_ref().map(|documents| documents.send(node)));
        Ok(Self)
    }
}

/// Gives `found` each document of `text`, up to the first fault. The streaming reader would not do, as it applies the
/// bounds to each document apart.
pub(super) fn parse(text: &str, found: impl FnMut(Node)) -> Result<(), Fault> {
    let text = separate_json_values(text);
    let (sender, documents) = sync_channel(PARSED_DOCUMENTS_AHEAD);
    let parse = || {
        DOCUMENTS.set(Some(sender));
        let parsed = serde_saphyr::from_multiple_with_options::<Sent>(&text, options());
        DOCUMENTS.set(None);
        parsed.map(drop).map_err(|error| describe(&error, &text))
    };
    // The parser's frames are large, and the caller's stack may not hold the deepest nesting allowed.
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, parse);
        let parser = parser.map_err(|error| Fault::whole_file(format!("cannot be read: {error}")))?;
        documents.into_iter().for_each(found);
        parser.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// `jq` writes one object after another, and kubectl takes that. YAML needs a marker before each, on the same line.
fn separate_json_values(text: &str) -> Cow<'_, str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut ends, starts_like_json) = (Vec::new(), text.trim_start().starts_with('{'));
    while let Some(value) = starts_like_json.then(|| values.next()).flatten() {
        if value.is_err() {
            return text.into();
        }
        ends.push(values.byte_offset());
    }
    if ends.len() < 2 {
        return text.into();
    }
    let mut start = 0;
    let marked = ends.into_iter().map(|end| {
        let is_first = start == 0;
        let value = &text[std::mem::replace(&mut start, end)..end];
        let (space, value) = value.split_at(value.len() - value.trim_start().len());
        let line_breaks = space.matches('\n').count().max(usize::from(!is_first));
        format!("{}--- {value}", "\n".repeat(line_breaks))
    });
    marked.collect::<String>().into()
}

fn options() -> Options {
    let mut budget = Budget::default();
    budget.max_documents = MAX_DOCUMENTS_PER_FILE;
    budget.max_depth = MAX_NESTING_LEVELS;
    budget.max_nodes = MAX_NODES_PER_FILE;
    budget.max_total_scalar_bytes = MAX_SCALAR_BYTES_PER_FILE;
    budget.max_recorded_anchor_events = MAX_NODES_PER_FILE;
    // These cannot outgrow the nodes, so that one bound speaks for them.
    budget.max_events = usize::MAX;
    budget.max_anchors = usize::MAX;
    budget.max_aliases = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    budget.enforce_alias_anchor_ratio = false;

    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_NODES_PER_FILE;
    options.with_snippet = false;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    // `topic: !orders/test` is a tag on nothing, where an exclusion was meant.
    options.reject_unsupported_tags = true;
    options
}

/// The parser's own texts may quote the input, which may be a password.
fn describe(error: &Error, text: &str) -> Fault {
    let message = match error.without_snippet() {
        Error::ExternalMessage { msg, .. } if !msg.contains("character:") => msg.clone(),
        Error::DuplicateMappingKey { .. } => {
            "this field is given twice; is a --- missing between two resources?".into()
        }
        Error::UnsupportedTag { .. } => "a value that starts with ! needs quotes".into(),
        Error::UnknownAnchor { .. } => "no such anchor; a value that starts with * needs quotes".into(),
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "<< takes a map or a list of maps".into(),
        Error::Budget { .. }
        | Error::AliasError { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => format!(
            "with its aliases expanded, a file may hold {MAX_DOCUMENTS_PER_FILE} documents and {MAX_NODES_PER_FILE} \
             values, nested {MAX_NESTING_LEVELS} deep"
        ),
        _ => "unexpected text; a value with special characters needs quotes".into(),
    };
    let line = error.location().map(|location| location.line());
    let hint = line.and_then(|line| foreign_text(text, line)).unwrap_or_default();
    Fault { line, field: None, message: format!("invalid YAML: {message}{hint}") }
}

/// Names what web pages and other formats leave in a file. The parser trips over it up to a few lines later.
fn foreign_text(text: &str, error_line: u64) -> Option<String> {
    let mut near = (1..=error_line).zip(text.lines()).filter(|(number, _)| number + HINT_REACH_LINES >= error_line);
    near.find_map(|(number, line)| {
        let cause = match line.trim_start() {
            _ if line.contains(NO_BREAK_SPACE) => HAS_NO_BREAK_SPACE,
            start if start.starts_with("```") => "is a Markdown fence: remove it",
            start if start.starts_with("//") => "is no comment: those start with #",
            _ => return None,
        };
        Some(format!("; line {number} {cause}"))
    })
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Content>::deserialize(deserializer)?;
        Ok(Self { line: spanned.referenced.line(), content: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    /// kubectl sends `1e6` and `5.0` as integers, and Helm writes large integers that way.
    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        let whole = value.fract() == 0.0 && value.abs() < i64::MAX as f64;
        Ok(Content::Scalar(if whole { (value as i64).into() } else { value.into() }))
    }

    fn visit_str<E>(self, value: &str) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, content)) = map.next_entry::<Spanned<String>, Content>()? {
            if !matches!(content, Content::Scalar(Value::Null)) {
                fields.push((key.value, Node { line: key.referenced.line(), content }));
            }
        }
        Ok(Content::Map(fields))
    }
}
