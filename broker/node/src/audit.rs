//! This pod's audit trail. Each record is one line of its log.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use moorline_model::audit::{AUDIT_TARGET, Record};

use crate::limits::AUDIT_TEXT_BYTES;

type Listener = Box<dyn Fn(Record) + Send + Sync>;

#[derive(Default)]
pub struct Audit {
    listener: OnceLock<Listener>,
    written: AtomicU64,
}

impl Audit {
    pub fn write(&self, mut record: Record) {
        for text in [&mut record.object, &mut record.detail, &mut record.error].into_iter().chain(&mut record.namespace)
        {
            text.truncate(text.floor_char_boundary(AUDIT_TEXT_BYTES));
        }
        let (actor, unless_empty) = (&record.caller.actor, |text| Some(text).filter(|text: &&str| !text.is_empty()));
        tracing::info!(
            target: AUDIT_TARGET,
            action = record.action.as_str(),
            who = actor.name(),
            subject = actor.subject(),
            from = record.caller.from.map(|address| address.to_string()),
            namespace = record.namespace,
            object = unless_empty(&record.object),
            messages = record.messages,
            outcome = record.outcome.as_str(),
            detail = unless_empty(&record.detail),
            error = unless_empty(&record.error),
            "audit"
        );
        self.written.fetch_add(1, Ordering::Relaxed);
        if let Some(listener) = self.listener.get() {
            listener(record);
        }
    }

    /// There can be one listener. It gets every later record, and must not block.
    pub fn listen(&self, listener: impl Fn(Record) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }
}
