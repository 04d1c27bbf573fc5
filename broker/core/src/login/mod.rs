//! Finds out who a client is.
//!
//! A name that does not exist gets a decoy verifier and goes the same way as one that does, so that neither the answers
//! nor their timing tell the two apart.
//!
//! A virtual host chooses the namespace in which a bare user name is looked up. Many clients name it only in their open,
//! which comes after SASL. So their password is kept until then, and checked again if the namespace is another.

mod scram;
mod throttle;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use moorline_amqp::{Credentials, Error, Mechanism};
use moorline_model::Verifier;
use moorline_model::names::namespace_of_vhost;
use moorline_runtime::log_ratelimited;
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use tokio::sync::Semaphore;
use tokio::time::{sleep, sleep_until, timeout_at};

use self::scram::Exchange;
use self::throttle::{Attempt, Throttle};
use crate::access::{Profile, Proof};
use crate::broker::Broker;
use crate::limits::{LOGIN_TIMEOUT, MAX_NAME_BYTES, MAX_NAMESAKES, NAMESAKE_REFUSAL_TIME, REFUSAL_DELAY};
use crate::listen::Arrival;
use crate::memory::source_of;
use crate::refusal::{invalid, over_limit, unauthorized};

/// What all logins share.
pub(crate) struct Logins {
    throttle: Mutex<Throttle>,
    /// Turns on the blocking threads.
    hashing: Arc<Semaphore>,
    /// Addresses with many failures line up here first, so that only one of them is ever ahead of anyone else.
    suspects: Semaphore,
}

/// One client's login.
pub(crate) struct Login<'a> {
    broker: &'a Broker,
    arrival: &'a Arrival,
    scram: Option<Exchange>,
    /// Where a bare user name is looked up.
    home: String,
    /// A bare user name and its password, until the open has come.
    plain: Option<(String, String)>,
}

pub(crate) struct Admitted {
    pub profile: Arc<Profile>,
    pub proof: Proof,
}

/// How to answer the client.
pub(crate) enum Step {
    Challenge(String),
    /// With the mechanism's last message, if it has one.
    Accept(Admitted, Option<String>),
    Refuse,
    TryLater,
}

impl Logins {
    pub fn new(cores: usize) -> Self {
        let threads = (cores / 2).max(1) + 1;
        let throttle = Mutex::new(Throttle::new(Instant::now()));
        Self { throttle, hashing: Arc::new(Semaphore::new(threads)), suspects: Semaphore::new(1) }
    }
}

impl<'a> Login<'a> {
    pub fn new(broker: &'a Broker, arrival: &'a Arrival) -> Self {
        Self { broker, arrival, scram: None, home: broker.namespace.clone(), plain: None }
    }

    /// Clients take the strongest mechanism on offer and try no other, so each is offered only where it can succeed.
    pub fn mechanisms(&self) -> Vec<Mechanism> {
        if self.arrival.lacks_tls() {
            return vec![Mechanism::Anonymous];
        }
        let certified = self.certified().is_some();
        let directory = self.broker.directory.read();
        let is_open = directory.open_profile().is_some();
        let offers = [
            (Mechanism::External, certified),
            (Mechanism::ScramSha256, !is_open),
            (Mechanism::Plain, true),
            (Mechanism::Anonymous, is_open || directory.anonymous_profile().is_some()),
        ];
        offers.into_iter().filter_map(|(mechanism, offered)| offered.then_some(mechanism)).collect()
    }

    pub async fn step(&mut self, credentials: Credentials, hostname: Option<&str>) -> Step {
        let named = vhost_in(hostname).and_then(namespace_of_vhost);
        let may_be_elsewhere = named.is_none() && self.broker.rabbitmq_compat;
        self.home = named.unwrap_or_else(|| self.broker.namespace.clone());
        let (open, anonymous) = {
            let directory = self.broker.directory.read();
            (directory.open_profile(), directory.anonymous_profile())
        };
        match credentials {
            _ if open.is_some() => self.admit_or_refuse(open, Proof::Nothing, "the broker is closed"),
            Credentials::Anonymous | Credentials::NoSasl => {
                self.admit_or_refuse(anonymous, Proof::Nothing, "no ClientProfile is anonymous")
            }
            Credentials::External { act_as } => self.check_certificate(&act_as),
            Credentials::Plain { user, password } => {
                self.plain = (!user.contains('@')).then(|| (user.clone(), password.clone()));
                let searches = may_be_elsewhere && self.plain.is_some();
                let (namesakes, started) = (if searches { self.namesakes(&user) } else { Vec::new() }, Instant::now());
                let step = self.check_plain(&user, password, namesakes).await;
                if searches && matches!(step, Step::Refuse) {
                    sleep_until((started + NAMESAKE_REFUSAL_TIME).into()).await;
                }
                step
            }
            Credentials::Scram(message) => match self.scram.take() {
                Some(exchange) => {
                    let user = exchange.user.clone();
                    self.check_password(&user, Vec::new(), move |verifier| {
                        exchange.finish(&message, verifier).map(Some)
                    })
                    .await
                }
                None => match Exchange::begin(&message, &random_text(), |user| self.look_up(user).1) {
                    Ok(exchange) => Step::Challenge(self.scram.insert(exchange).challenge.clone()),
                    Err(why) => self.refuse(None, why),
                },
            },
        }
    }

    /// Moves a login to the namespace that the hostname in its open names, or says why it cannot be there.
    pub async fn enter(&mut self, admitted: Admitted, hostname: Option<&str>) -> Result<Admitted, Error> {
        let (vhost, plain) = (vhost_in(hostname), self.plain.take());
        if vhost.is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            return Err(invalid(format!("the virtual host's name is longer than {MAX_NAME_BYTES} bytes")));
        }
        // A bare name may have been let in as a namesake, who gets no further without a virtual host.
        let own = || plain.as_ref().filter(|_| admitted.proof == Proof::Password).map(|_| self.home.clone());
        let wanted = vhost.and_then(namespace_of_vhost).or_else(own);
        let Some(wanted) = wanted.filter(|wanted| *wanted != admitted.profile.namespace) else { return Ok(admitted) };
        if admitted.profile.name.is_empty() {
            let directory = self.broker.directory.read();
            let exists = directory.namespace(&wanted).is_some_and(|namespace| !namespace.is_empty());
            let profile = directory.profile(&wanted, "").filter(|_| exists || wanted == self.broker.namespace);
            let missing =
                || format!("the virtual host is the namespace {wanted}: declare a Queue or a Topic there first");
            return profile.map(|profile| Admitted { profile, ..admitted }).ok_or_else(|| unauthorized(missing()));
        }
        let step = match plain {
            Some((user, password)) => self.check_plain(&format!("{user}@{wanted}"), password, Vec::new()).await,
            None => self.refuse(Some(&admitted.profile), "its virtual host is another namespace"),
        };
        match step {
            Step::Accept(admitted, _) => Ok(admitted),
            Step::TryLater => Err(over_limit("too many logins are waiting")),
            Step::Refuse | Step::Challenge(_) => Err(unauthorized(format!(
                "the virtual host is the namespace {wanted}: log in as one of its ClientProfiles, NAME@{wanted}"
            ))),
        }
    }

    /// The profiles of this name in other namespaces than the one where it is looked up.
    fn namesakes(&self, name: &str) -> Vec<Arc<Profile>> {
        let directory = self.broker.directory.read();
        let others = directory.namespaces().filter(|(namespace, _)| **namespace != self.home && !name.is_empty());
        let mut namesakes: Vec<_> = others.filter_map(|(namespace, _)| directory.profile(namespace, name)).collect();
        namesakes.sort_unstable_by(|a, b| a.namespace.cmp(&b.namespace));
        namesakes.truncate(MAX_NAMESAKES);
        namesakes
    }

    async fn check_plain(&self, user: &str, password: String, namesakes: Vec<Arc<Profile>>) -> Step {
        self.check_password(user, namesakes, move |verifier| verifier.accepts(password.as_bytes()).then_some(None))
            .await
    }

    /// The one profile that claims the certificate's name. The topology refuses a second claim.
    fn certified(&self) -> Option<Arc<Profile>> {
        let name = self.arrival.common_name.as_ref()?;
        let directory = self.broker.directory.read();
        let mut claimants = directory.profiles().filter(|profile| profile.common_name.as_ref() == Some(name));
        claimants.next().filter(|_| claimants.next().is_none()).cloned()
    }

    /// A client that names its profile is never let into another, whoever may have claimed its certificate.
    fn check_certificate(&self, act_as: &str) -> Step {
        let common_name = self.arrival.common_name.clone().unwrap_or_default();
        let is_meant = |profile: &Arc<Profile>| {
            act_as.is_empty() || act_as == common_name || self.split(act_as) == (&profile.name, &profile.namespace)
        };
        let profile = self.certified().filter(is_meant);
        let why = "the certificate does not belong to the ClientProfile that the client named";
        self.admit_or_refuse(profile, Proof::Certificate { common_name }, why)
    }

    /// `check` runs on a blocking thread. If the password is right, it gives the mechanism's last message. The
    /// namesakes are tried if it is not the user's.
    async fn check_password<F>(&self, user: &str, namesakes: Vec<Arc<Profile>>, check: F) -> Step
    where
        F: Fn(&Verifier) -> Option<Option<String>> + Send + 'static,
    {
        let Logins { throttle, hashing, suspects } = &self.broker.logins;
        let attempt = throttle.lock().attempt(source_of(self.arrival.peer.ip()), self.split(user));
        let wait_for_turn = async {
            // The record is read with a turn in hand, or a burst would all be let through before its first failure.
            let turn = hashing.clone().acquire_owned().await.ok()?;
            let (now, suspect) = (Instant::now(), self.is_suspect(attempt));
            let not_before = throttle.lock().reserve(attempt, now)?;
            if not_before <= now && !suspect {
                return Some((turn, None));
            }
            drop(turn);
            sleep_until(not_before.into()).await;
            let line = suspects.acquire().await.ok()?;
            Some((hashing.clone().acquire_owned().await.ok()?, Some(line)))
        };
        let Ok(Some((turn, line))) = timeout_at((self.arrival.since + LOGIN_TIMEOUT).into(), wait_for_turn).await
        else {
            self.refuse(self.look_up(user).0.as_deref(), "it would have waited too long behind other attempts");
            return Step::TryLater;
        };
        let (profile, verifier) = self.look_up(user);
        let own = profile.clone();
        let find = move || {
            let fitting = |other: Arc<Profile>| Some((check(other.password.as_ref()?)?, other));
            (check(&verifier).zip(own).or_else(|| namesakes.into_iter().find_map(fitting)), turn)
        };
        let Ok((verdict, turn)) = tokio::task::spawn_blocking(find).await else { return Step::TryLater };
        // A namesake's success must not clear the record of guesses at this user's password.
        if verdict.as_ref().is_none_or(|(_, found)| found.namespace == self.split(user).1) {
            throttle.lock().note(attempt, verdict.is_some(), Instant::now());
        }
        drop((turn, line));
        if let Some((last_message, profile)) = verdict {
            return Step::Accept(Admitted { profile, proof: Proof::Password }, last_message);
        }
        let why = if profile.is_some() { "the password is wrong" } else { "no ClientProfile has that name" };
        let refusal = self.refuse(profile.as_deref(), why);
        if self.is_suspect(attempt) {
            sleep(REFUSAL_DELAY).await;
        }
        refusal
    }

    fn is_suspect(&self, attempt: Attempt) -> bool {
        self.broker.logins.throttle.lock().is_suspect(attempt, Instant::now())
    }

    /// The name and the namespace.
    fn split<'u>(&'u self, user: &'u str) -> (&'u str, &'u str) {
        user.rsplit_once('@').unwrap_or((user, &self.home))
    }

    /// A decoy's salt is the same on every pod and after a restart, as a real one is, and no client can work it out.
    fn look_up(&self, user: &str) -> (Option<Arc<Profile>>, Verifier) {
        let (name, namespace) = self.split(user);
        let decoy = Verifier::decoy(&[self.broker.salt_seed(), format!("{name}@{namespace}").into_bytes()].concat());
        let profile = self.broker.directory.read().profile(namespace, name);
        let verifier = profile.as_ref().and_then(|profile| profile.password.clone());
        (profile, verifier.unwrap_or(decoy))
    }

    fn admit_or_refuse(&self, profile: Option<Arc<Profile>>, proof: Proof, why: &str) -> Step {
        profile.map_or_else(|| self.refuse(None, why), |profile| Step::Accept(Admitted { profile, proof }, None))
    }

    /// A name that is no profile's stays out of the log: it may be a password in the wrong field.
    fn refuse(&self, profile: Option<&Profile>, why: &str) -> Step {
        self.broker.counters.failed_logins.fetch_add(1, Ordering::Relaxed);
        let user = profile.map(|profile| format!("{}@{}", profile.name, profile.namespace));
        log_ratelimited!(50, warn, peer = %self.arrival.peer, user, "refused a login: {why}");
        Step::Refuse
    }
}

/// RabbitMQ's clients name a virtual host as the hostname `vhost:NAME`.
pub(crate) fn vhost_in(hostname: Option<&str>) -> Option<&str> {
    hostname?.strip_prefix("vhost:")
}

/// For nonces and tokens.
pub(crate) fn random_text() -> String {
    let bytes: [u8; 32] = ring::rand::generate(&SystemRandom::new()).expect("the system has randomness").expose();
    URL_SAFE_NO_PAD.encode(bytes)
}
