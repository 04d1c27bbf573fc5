//! Chooses dead letters by where and why they last died.

use moorline_amqp::message::LastDeath;
use moorline_model::Error;
use moorline_queue::Reason;

pub(super) struct DeathFilter<'a> {
    from: Option<&'a str>,
    reason: Option<&'a str>,
}

impl<'a> DeathFilter<'a> {
    pub fn new(from: Option<&'a str>, reason: Option<&'a str>) -> Result<Self, Error> {
        let reasons = [Reason::Rejected, Reason::DeliveryLimit, Reason::Expired, Reason::MaxLen].map(Reason::as_str);
        if reason.is_some_and(|reason| !reasons.contains(&reason)) {
            return Err(Error::invalid(format!("the reason has to be one of {}", reasons.join(", "))));
        }
        Ok(Self { from, reason })
    }

    pub fn is_empty(&self) -> bool {
        self.from.is_none() && self.reason.is_none()
    }

    pub fn matches(&self, death: Option<LastDeath>) -> bool {
        let fits = |wanted: Option<&str>, found| wanted.is_none() || wanted == found;
        fits(self.from, death.map(|it| it.queue)) && fits(self.reason, death.map(|it| it.reason))
    }
}
