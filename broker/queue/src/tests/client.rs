//! What pipelines do on a rig, and what they get.

use super::*;

impl Rig {
    /// Sends a batch with the pipeline's next sequence number.
    pub fn send(&mut self, pipeline: u64, batch: Batch) {
        let next = self.sequences.entry(pipeline).or_default();
        let sequence = std::mem::replace(next, *next + 1);
        self.request(pipeline, Request::Enqueue(Batch { sequence, ..batch }));
    }

    /// As [`Self::send`], and returns what was refused.
    pub fn store(&mut self, pipeline: u64, batch: Batch) -> Vec<Refused> {
        self.send(pipeline, batch);
        self.commit();
        self.confirms(pipeline).pop().expect("a confirm")
    }

    pub fn confirms(&mut self, pipeline: u64) -> Vec<Vec<Refused>> {
        self.pick(
            pipeline,
            |event| if let Event::Enqueued { refused, .. } = event { Some(refused.clone()) } else { None },
        )
    }

    pub fn offers(&mut self, pipeline: u64) -> Vec<Letters> {
        self.pick(pipeline, |event| if let Event::Letters(offer) = event { Some(offer.clone()) } else { None })
    }

    pub fn offer<T: AsRef<[u8]>>(&mut self, bodies: &[T]) {
        self.send(PUBLISHER, batch_for(QUEUE, bodies));
    }

    pub fn publish<T: AsRef<[u8]>>(&mut self, bodies: &[T]) -> Vec<Refused> {
        self.store(PUBLISHER, batch_for(QUEUE, bodies))
    }

    pub fn publish_on(&mut self, messages: &[(&str, DeliveryOptions)]) {
        let (bodies, delivery_options): (Vec<_>, Vec<_>) = messages.iter().copied().unzip();
        let delivery_options = (0..)
            .zip(delivery_options)
            .map(|(position, delivery_options)| (position..position + 1, delivery_options))
            .collect();
        assert_eq!(self.store(PUBLISHER, Batch { delivery_options, ..batch_for(QUEUE, &bodies) }), []);
    }

    pub fn subscribe(&mut self, pipeline: u64, consumption: Consumption, limit: u64) {
        self.request(pipeline, Request::Subscribe { consumer: CONSUMER, queue: QUEUE, consumption });
        self.credit(pipeline, limit, None);
    }

    pub fn credit(&mut self, pipeline: u64, limit: u64, drain: Option<u64>) {
        self.request(pipeline, Request::Credit { consumer: CONSUMER, limit, drain });
    }

    pub fn settle(&mut self, pipeline: u64, seq: Seq, settlement: Settlement) {
        self.request(pipeline, Request::Settle { consumer: CONSUMER, messages: seq..seq + 1, settlement });
    }

    /// Removes the pipeline's events for which `read` returns a value.
    pub fn pick<T>(&mut self, pipeline: u64, read: impl Fn(&Event) -> Option<T>) -> Vec<T> {
        let mut picked = Vec::new();
        self.events.retain(|(to, event)| read(event).filter(|_| *to == pipeline).map(|it| picked.push(it)).is_none());
        picked
    }

    pub fn take(&mut self, pipeline: u64) -> Vec<Event> {
        self.pick(pipeline, |event| Some(event.clone()))
    }

    pub fn dispatched(&mut self, pipeline: u64) -> Vec<Got> {
        let hand = |event: &Event| {
            if let Event::Dispatched { deliveries, .. } = event { Some(deliveries.clone()) } else { None }
        };
        let deliveries = self.pick(pipeline, hand).concat();
        expand(&self.log, &deliveries)
    }

    pub fn bodies(&mut self, pipeline: u64) -> Vec<String> {
        self.dispatched(pipeline).into_iter().map(|got| got.body).collect()
    }

    /// The sequence number, delivery count and first-acquirer flag of each dispatched message.
    pub fn history(&mut self, pipeline: u64) -> Vec<(Seq, u32, bool)> {
        self.dispatched(pipeline).into_iter().map(|got| (got.seq, got.delivery_count, got.first_acquirer)).collect()
    }

    /// Answers the pipeline's scans, and returns how many messages it was asked about.
    pub fn answer_scans(&mut self, pipeline: u64, wants: impl Fn(&str) -> bool) -> usize {
        let mut asked = 0;
        let scan =
            |event: &Event| if let Event::Scan { candidates, .. } = event { Some(candidates.clone()) } else { None };
        while let Some(candidates) = self.pick(pipeline, scan).pop() {
            let candidates = expand(&self.log, &candidates);
            asked += candidates.len();
            let wanted = candidates.iter().filter(|got| wants(&got.body)).map(|got| got.seq..got.seq + 1).collect();
            self.request(pipeline, Request::Scanned { consumer: CONSUMER, wanted });
        }
        asked
    }

    /// The bodies and reasons at the front of `QUEUE`'s outbox.
    pub fn dead(&self) -> Vec<(String, Reason)> {
        let offer = self.state.queues[&QUEUE].offer(QUEUE);
        offer.iter().flat_map(|offer| open(&self.log, offer)).map(|(_, body, reason)| (body, reason)).collect()
    }

    pub fn depth(&self) -> Depth {
        self.state.depth(QUEUE).unwrap()
    }
}
