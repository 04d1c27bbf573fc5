//! Messages with keys. A body such as `ab12` has the key `ab`, `12` has none, and `ab12!` ends its group.

use std::sync::Arc;

use moorline_amqp::Encoded;

use super::*;

pub fn key_of(body: &str) -> &str {
    body.trim_end_matches(|c: char| !c.is_ascii_alphabetic())
}

pub fn with_keys(settings: KeySettings) -> QueueSettings {
    QueueSettings { keys: Some(Arc::new(settings)), ..competing() }
}

/// An AMQP message with these first fields of the properties section, and these application properties.
pub fn message(properties: &[Encoded], named: &[(&str, Encoded)]) -> Vec<u8> {
    let named = Vec::from_iter(named.iter().map(|(name, value)| (Encoded::string(name), value.clone())));
    [&[0, 0x53, 0x73], Encoded::list(properties).as_bytes(), &[0, 0x53, 0x74], Encoded::map(&named).as_bytes()].concat()
}

impl Rig {
    /// Gives a batch the keys of `messages`, one for each of its bodies.
    pub fn keyed_as(&self, mut batch: Batch, messages: impl IntoIterator<Item = Vec<u8>>) -> Batch {
        let bodies = std::mem::replace(&mut batch.bodies, messages.into_iter().collect());
        batch.read_keys(true, |queue| self.state.queues.get(&queue)?.settings.keys.clone());
        Batch { bodies, ..batch }
    }

    /// Gives a batch the keys that its bodies spell, as if they were in the application property of this name.
    pub fn keyed(&self, name: &str, batch: Batch) -> Batch {
        let twin = |body: &[u8]| {
            let body = str::from_utf8(body).unwrap();
            let sequence = Encoded::long(if body.ends_with('!') { -1 } else { 1 });
            // As from Proton, the sequence among the properties is 0.
            let fields = [vec![Encoded::null(); 11], vec![Encoded::long(0)]].concat();
            message(&fields, &[(name, Encoded::string(key_of(body))), ("JMSXGroupSeq", sequence)])
        };
        let twins = Vec::from_iter(batch.bodies.iter().map(twin));
        self.keyed_as(batch, twins)
    }

    pub fn publish_keyed<T: AsRef<[u8]>>(&mut self, name: &str, bodies: &[T]) -> Vec<Refused> {
        self.store(PUBLISHER, self.keyed(name, batch_for(QUEUE, bodies)))
    }

    pub fn publish_grouped<T: AsRef<[u8]>>(&mut self, bodies: &[T]) {
        assert_eq!(self.publish_keyed("JMSXGroupID", bodies), []);
    }

    /// Accepts all that the pipeline has been dispatched, and returns the bodies.
    pub fn accept_all(&mut self, pipeline: u64) -> Vec<String> {
        let got = self.dispatched(pipeline);
        got.iter().for_each(|it| self.settle(pipeline, it.seq, Settlement::Accepted));
        self.commit();
        got.into_iter().map(|it| it.body).collect()
    }

    /// The bodies of the queue's messages.
    pub fn contents(&self) -> Vec<String> {
        let listed = self.state.list(QUEUE, QueueSection::Messages, 0..Seq::MAX, u64::MAX).messages;
        expand(&self.log, &Vec::from_iter(listed.into_iter().map(|it| it.delivery)))
            .into_iter()
            .map(|it| it.body)
            .collect()
    }
}
