//! The guard against half-written manifests: a change that takes something away waits until the files are still.
//!
//! A file that is cut short can be valid, so nothing in it tells it from an edit. The files are still once none has
//! been written or deleted for [`STILL_PERIOD`]. Renaming a file over another does not count: that swaps whole files.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use moorline_model::{ProfileSpec, QueueSpec, Spec, StreamSpec, Subscription, TopicSpec};

pub const STILL_PERIOD: Duration = Duration::from_secs(5);

/// The metadata of the manifest files at one moment.
#[derive(Clone, Default)]
pub struct Files(BTreeMap<PathBuf, Version>);

#[derive(Clone, Copy, PartialEq)]
struct Version {
    inode: u64,
    bytes: u64,
    modified: SystemTime,
}

impl Files {
    pub fn stat(files: Vec<PathBuf>) -> Self {
        let stat = |file: PathBuf| {
            let metadata = file.metadata().ok()?;
            Some((file, Version { inode: metadata.ino(), bytes: metadata.len(), modified: metadata.modified().ok()? }))
        };
        Self(files.into_iter().filter_map(stat).collect())
    }

    /// Whether a file has been written in place or deleted since `before`.
    pub fn disturbed_since(&self, before: &Self) -> bool {
        before.0.iter().any(|(file, then)| self.0.get(file).is_none_or(|now| now.inode == then.inode && now != then))
    }

    /// The time since the last write, for a broker that has just started and so has not seen it happen.
    pub fn age(&self) -> Duration {
        self.0.values().map(|file| file.modified.elapsed().unwrap_or_default()).min().unwrap_or(Duration::MAX)
    }

    /// The files that are empty, and were not in `before` if that is known.
    pub fn emptied_since<'a>(&'a self, before: Option<&'a Self>) -> impl Iterator<Item = &'a Path> {
        let had_text =
            move |file: &Path| before.is_none_or(|before| before.0.get(file).is_some_and(|then| then.bytes > 0));
        self.0.iter().filter(move |(file, now)| now.bytes == 0 && had_text(file)).map(|(file, _)| file.as_path())
    }
}

/// Whether `new` is `old` with at most more subscriptions, or more addresses to publish to and consume from.
///
/// Any other edit might drop messages or rights, as a new limit or a shorter TTL does. So a setting that is added later
/// is guarded without being named here.
pub fn only_adds(old: &Spec, new: &Spec) -> bool {
    match (old, new) {
        (Spec::Queue(old), Spec::Queue(new)) => {
            receives_more(&old.subscriptions, &new.subscriptions)
                && *old == QueueSpec { subscriptions: old.subscriptions.clone(), ..new.clone() }
        }
        (Spec::Stream(old), Spec::Stream(new)) => {
            receives_more(&old.subscriptions, &new.subscriptions)
                && **old == StreamSpec { subscriptions: old.subscriptions.clone(), ..StreamSpec::clone(new) }
        }
        (Spec::Topic(old), Spec::Topic(new)) => {
            receives_more(&old.subscriptions, &new.subscriptions)
                && **old == TopicSpec { subscriptions: old.subscriptions.clone(), ..TopicSpec::clone(new) }
        }
        (Spec::ClientProfile(old), Spec::ClientProfile(new)) => {
            includes(&new.publish, &old.publish)
                && includes(&new.consume, &old.consume)
                && **old
                    == ProfileSpec {
                        publish: old.publish.clone(),
                        consume: old.consume.clone(),
                        previous_password: old.previous_password.clone(),
                        ..ProfileSpec::clone(new)
                    }
        }
        _ => old == new,
    }
}

/// An exclusion takes messages from its own queue, and a subscription with a weight takes them from others.
fn receives_more(old: &[Subscription], new: &[Subscription]) -> bool {
    includes(new, old) && new.iter().all(|added| (!added.exclude && added.weight.is_none()) || old.contains(added))
}

fn includes<T: PartialEq>(all: &[T], some: &[T]) -> bool {
    all == some || some.iter().all(|item| all.contains(item))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use moorline_crds::Declaration;
    use moorline_model::{Kind, Manager};
    use serde_json::{Value, json};

    use super::*;

    fn adds(kind: Kind, old: &Value, new: Value) -> bool {
        let spec = |spec| Declaration::new(kind, "default", "one", Manager::Files, spec).resource.unwrap().spec;
        only_adds(&spec(old), &spec(&new))
    }

    #[test]
    fn a_queue_only_gains_by_another_plain_subscription() {
        let old = json!({"subscriptions": [{"topic": "a"}]});
        assert!(adds(Kind::Queue, &old, json!({"subscriptions": [{"topic": "b"}, {"topic": "a"}]})));
        for new in [
            json!({}),
            json!({"subscriptions": [{"topic": "a", "selector": "b = 1"}]}),
            json!({"subscriptions": [{"topic": "a"}, {"topic": "!a"}]}),
            json!({"subscriptions": [{"topic": "a"}, {"topic": "b", "weight": 1}]}),
            json!({"subscriptions": [{"topic": "a"}], "messageTTL": "1s"}),
        ] {
            assert!(!adds(Kind::Queue, &old, new.clone()), "{new}");
        }
    }

    #[test]
    fn a_profile_only_gains_by_another_address() {
        let old = json!({"publish": ["queue://ab"], "create": {"queues": true}});
        let adds = |new| adds(Kind::ClientProfile, &old, new);
        assert!(adds(json!({"publish": ["queue://ab"], "consume": [">"], "create": {"queues": true}})));
        assert!(!adds(json!({"publish": ["queue://a"], "create": {"queues": true}})));
        assert!(!adds(json!({"publish": ["queue://ab"]})));
    }

    #[test]
    fn writing_and_deleting_disturb_the_files_and_renaming_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let (file, draft) = (folder.path().join("a.yaml"), folder.path().join("draft"));
        let disturbs = |change: &dyn Fn() -> std::io::Result<()>| {
            let before = Files::stat(vec![file.clone()]);
            change().unwrap();
            Files::stat(vec![file.clone()]).disturbed_since(&before)
        };
        assert!(!disturbs(&|| fs::write(&file, "new")));
        assert!(disturbs(&|| fs::write(&file, "in place")));
        assert!(!disturbs(&|| fs::write(&draft, "whole").and_then(|()| fs::rename(&draft, &file))));
        assert!(disturbs(&|| fs::remove_file(&file)));
    }
}
