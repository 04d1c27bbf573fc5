//! Tells a file that is half written from an edit. Both can be valid, so the signs lie outside their meaning.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use moorline_model::Spec;
use serde_json::{Value, json};

const EMPTIED: &str = "the file has been emptied; to retire what it declared, delete it or leave a comment in it";
const CUT: &str =
    "the file has shrunk and now ends in mid-line, as if cut short; if it is whole, end it with a line break";

/// How the files looked at one moment.
#[derive(Default)]
pub struct Shapes(BTreeMap<PathBuf, Shape>);

#[derive(Clone, Copy, PartialEq)]
struct Shape {
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
    ends_in_mid_line: bool,
}

impl Shapes {
    pub fn of(files: &[PathBuf]) -> Self {
        Self(files.iter().filter_map(|file| Some((file.clone(), Shape::of(file)?))).collect())
    }

    pub fn retain(&mut self, keep: impl Fn(&Path) -> bool) {
        self.0.retain(|file, _| keep(file));
    }

    /// A shell empties a file before the command that is redirected to it has written anything. `before` has the
    /// files that declared something, where that is known.
    pub fn emptied(&self, before: Option<&Self>) -> Vec<String> {
        let mattered = |file| before.is_none_or(|before| before.0.contains_key(file));
        let emptied = self.0.iter().filter(|(file, now)| now.bytes == 0 && mattered(*file));
        emptied.map(|(file, _)| format!("{}: {EMPTIED}", file.display())).collect()
    }

    /// Those whose writer seems to have died in mid-line.
    pub fn cut(&self, before: &Self) -> Vec<String> {
        let is_cut =
            |now: &Shape, then: &Shape| now.bytes < then.bytes && now.ends_in_mid_line && !then.ends_in_mid_line;
        let cut = self.rewritten(before).filter(|(_, now, then)| is_cut(now, then));
        cut.map(|(file, ..)| format!("{}: {CUT}", file.display())).collect()
    }

    /// A file that has been written in place. One that was renamed over its predecessor came whole.
    pub fn first_rewritten<'a>(&'a self, before: &'a Self) -> Option<&'a Path> {
        self.rewritten(before).next().map(|(file, ..)| file)
    }

    fn rewritten<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (&'a Path, &'a Shape, &'a Shape)> {
        let pairs = self.0.iter().filter_map(|(file, now)| Some((file.as_path(), now, before.0.get(file)?)));
        pairs.filter(|(_, now, then)| now.inode == then.inode && now != then)
    }
}

impl Shape {
    fn of(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let (metadata, mut last) = (file.metadata().ok()?, [0; 2]);
        // Two bytes, for the sake of UTF-16. JSON needs no line break to show that it is whole.
        file.read_at(&mut last, metadata.len().saturating_sub(2)).ok()?;
        let last = if last[1] == 0 { last[0] } else { last[1] };
        Some(Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            ends_in_mid_line: !b"\n\r}]".contains(&last),
        })
    }
}

/// Whether `new` has all that `old` has, with no number lower, so that it cannot be `old` cut short.
pub fn only_adds(old: &Spec, new: &Spec) -> bool {
    old == new || includes(&json!(new), &json!(old))
}

fn includes(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| includes(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => old.iter().all(|item| new.contains(item)),
        (Value::Number(new), Value::Number(old)) => new.as_f64() >= old.as_f64(),
        (Value::Bool(_), Value::Bool(false)) => true,
        _ => new == old,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_cut_can_take_is_missed() {
        let old = json!({"limit": 100, "rights": ["a", "bc"], "create": {"queues": true, "topics": false}});
        let edited = |pointer: &str, value| {
            let mut new = old.clone();
            *new.pointer_mut(pointer).unwrap() = value;
            includes(&new, &old)
        };
        assert!(edited("/limit", json!(1000)) && edited("/create/topics", json!(true)));
        assert!(edited("/rights", json!(["d", "bc", "a"])));
        assert!(
            !edited("/limit", json!(10)) && !edited("/create/queues", json!(false)) && !edited("/create", json!({}))
        );
        assert!(!edited("/rights", json!(["a"])) && !edited("/rights", json!(["a", "b"])));
    }
}
