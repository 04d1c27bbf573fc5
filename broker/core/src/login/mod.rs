//! Finds out who a client is.
//!
//! A name that does not exist gets a decoy verifier and goes the same way as one that does, so that neither the answers
//! nor their timing tell the two apart.
//!
//! A virtual host chooses the namespace in which a bare user name is looked up. Many clients name it only in their open,
//! which comes after SASL. So their password is kept until then, and checked again if the namespace is another.

mod scram;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use moorline_metadata::{Profile, Proof};
use moorline_model::names::namespace_of_vhost;
use moorline_model::{Error, Verifier};
use moorline_runtime::{blocking, log_ratelimited, now};
use ring::rand::SystemRandom;
use tokio::time::{sleep, sleep_until, timeout_at};

use self::scram::Exchange;
use crate::broker::Broker;
use crate::limits::{MAX_NAME_BYTES, MAX_NAMESAKES, NAMESAKE_REFUSAL_TIME, REFUSAL_DELAY};
use crate::login_limits::{Attempt, Logins, PasswordMac};

/// What is known of a client before it has said anything of its own.
pub struct Origin {
    pub peer: SocketAddr,
    /// What counts as one client's address, when failures are throttled.
    pub source: IpAddr,
    /// From its certificate, which has been verified.
    pub common_name: Option<String>,
    /// It has to have logged in by then.
    pub deadline: Instant,
}

/// Who the client says it is.
pub enum Credentials {
    Anonymous,
    /// It may also name whom it means to be.
    Certificate {
        act_as: String,
    },
    Password {
        user: String,
        password: String,
    },
    /// The first message of SCRAM-SHA-256, or the answer to [`LoginStep::Challenge`].
    Scram(Vec<u8>),
}

/// The ways to log in that can succeed. A password always can.
pub struct Methods {
    pub certificate: bool,
    pub scram: bool,
    pub anonymous: bool,
}

/// One client's login.
pub struct Login<'a> {
    broker: &'a Broker,
    origin: &'a Origin,
    scram: Option<Exchange>,
    /// Where a bare user name is looked up.
    home: String,
    /// A bare user name and its password, until the open has come.
    plain: Option<(String, String)>,
}

pub struct Admitted {
    pub profile: Arc<Profile>,
    pub proof: Proof,
}

/// How to answer the client.
pub enum LoginStep {
    Challenge(String),
    /// With the mechanism's last message, if it has one.
    Accept(Admitted, Option<String>),
    Refuse,
    TryLater,
}

impl<'a> Login<'a> {
    pub fn new(broker: &'a Broker, origin: &'a Origin) -> Self {
        Self { broker, origin, scram: None, home: broker.settings.namespace.clone(), plain: None }
    }

    pub fn methods(&self) -> Methods {
        let (certificate, table) = (self.certified().is_some(), self.broker.node.table.read());
        let is_open = table.open_profile().is_some();
        Methods { certificate, scram: !is_open, anonymous: is_open || table.anonymous_profile().is_some() }
    }

    pub async fn step(&mut self, credentials: Credentials, vhost: Option<&str>) -> LoginStep {
        let named = vhost.and_then(namespace_of_vhost);
        let may_be_elsewhere = named.is_none() && self.broker.settings.rabbitmq_compat;
        self.home = named.unwrap_or_else(|| self.broker.settings.namespace.clone());
        let (open, anonymous) = {
            let table = self.broker.node.table.read();
            (table.open_profile(), table.anonymous_profile())
        };
        match credentials {
            _ if open.is_some() => self.admit_or_refuse(open, Proof::Nothing, "the broker is closed"),
            Credentials::Anonymous => self.admit_or_refuse(anonymous, Proof::Nothing, "no ClientProfile is anonymous"),
            Credentials::Certificate { act_as } => self.check_certificate(&act_as),
            Credentials::Password { user, password } => {
                self.plain = (!user.contains('@')).then(|| (user.clone(), password.clone()));
                let searches = may_be_elsewhere && self.plain.is_some();
                let (namesakes, started) = (if searches { self.namesakes(&user) } else { Vec::new() }, now());
                let step = self.check_plain(&user, password, namesakes).await;
                if searches && matches!(step, LoginStep::Refuse) {
                    sleep_until((started + NAMESAKE_REFUSAL_TIME).into()).await;
                }
                step
            }
            Credentials::Scram(message) => match self.scram.take() {
                Some(exchange) => {
                    let user = exchange.user.clone();
                    self.check_password(&user, Vec::new(), None, move |verifier| {
                        exchange.finish(&message, verifier).map(Some)
                    })
                    .await
                }
                None => match Exchange::begin(&message, &random_text(), |user| self.look_up(user).1) {
                    Ok(exchange) => LoginStep::Challenge(self.scram.insert(exchange).challenge.clone()),
                    Err(why) => self.refuse(None, why),
                },
            },
        }
    }

    /// Moves a login to the namespace that the virtual host in its open names, or says why it cannot be there.
    pub async fn enter(&mut self, admitted: Admitted, vhost: Option<&str>) -> Result<Admitted, Error> {
        let plain = self.plain.take();
        if vhost.is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Error::invalid(format!("the virtual host's name is longer than {MAX_NAME_BYTES} bytes")));
        }
        // A bare name may have been let in as a namesake, who gets no further without a virtual host.
        let own = || plain.as_ref().filter(|_| admitted.proof == Proof::Password).map(|_| self.home.clone());
        let wanted = vhost.and_then(namespace_of_vhost).or_else(own);
        let Some(wanted) = wanted.filter(|wanted| *wanted != admitted.profile.namespace) else { return Ok(admitted) };
        if admitted.profile.name.is_empty() {
            let table = self.broker.node.table.read();
            let exists = table.namespace(&wanted).is_some_and(|namespace| !namespace.is_empty());
            let profile = table.profile(&wanted, "").filter(|_| exists || wanted == self.broker.settings.namespace);
            let missing =
                || format!("the virtual host is the namespace {wanted}: declare a Queue or a Topic there first");
            return profile
                .map(|profile| Admitted { profile, ..admitted })
                .ok_or_else(|| Error::unauthorized(missing()));
        }
        let step = match plain {
            Some((user, password)) => self.check_plain(&format!("{user}@{wanted}"), password, Vec::new()).await,
            None => self.refuse(Some(&admitted.profile), "its virtual host is another namespace"),
        };
        match step {
            LoginStep::Accept(admitted, _) => Ok(admitted),
            LoginStep::TryLater => Err(Error::over_limit("too many logins are waiting")),
            LoginStep::Refuse | LoginStep::Challenge(_) => Err(Error::unauthorized(format!(
                "the virtual host is the namespace {wanted}: log in as one of its ClientProfiles, NAME@{wanted}"
            ))),
        }
    }

    /// The profiles of this name in other namespaces than the one where it is looked up.
    fn namesakes(&self, name: &str) -> Vec<Arc<Profile>> {
        let table = self.broker.node.table.read();
        let others = table.namespaces().filter(|(namespace, _)| **namespace != self.home && !name.is_empty());
        let mut namesakes: Vec<_> = others.filter_map(|(namespace, _)| table.profile(namespace, name)).collect();
        namesakes.sort_unstable_by(|a, b| a.namespace.cmp(&b.namespace));
        namesakes.truncate(MAX_NAMESAKES);
        namesakes
    }

    async fn check_plain(&self, user: &str, password: String, namesakes: Vec<Arc<Profile>>) -> LoginStep {
        let mac = Some(self.broker.logins.known.mac(&password));
        self.check_password(user, namesakes, mac, move |verifier| verifier.accepts(password.as_bytes()).then_some(None))
            .await
    }

    /// The one profile that claims the certificate's name. The topology refuses a second claim.
    fn certified(&self) -> Option<Arc<Profile>> {
        let name = self.origin.common_name.as_ref()?;
        let table = self.broker.node.table.read();
        let mut claimants = table.profiles().filter(|profile| profile.common_name.as_ref() == Some(name));
        claimants.next().filter(|_| claimants.next().is_none()).cloned()
    }

    /// A client that names its profile is never let into another, whoever may have claimed its certificate.
    fn check_certificate(&self, act_as: &str) -> LoginStep {
        let common_name = self.origin.common_name.clone().unwrap_or_default();
        let is_meant = |profile: &Arc<Profile>| {
            act_as.is_empty() || act_as == common_name || self.split(act_as) == (&profile.name, &profile.namespace)
        };
        let profile = self.certified().filter(is_meant);
        let why = "the certificate does not belong to the ClientProfile that the client named";
        self.admit_or_refuse(profile, Proof::Certificate { common_name }, why)
    }

    /// `check` runs on a blocking thread. If the password is right, it gives the mechanism's last message. The
    /// namesakes are tried if it is not the user's. A password that is known by its `mac` needs no check.
    async fn check_password<F>(
        &self,
        user: &str,
        namesakes: Vec<Arc<Profile>>,
        mac: Option<PasswordMac>,
        check: F,
    ) -> LoginStep
    where
        F: Fn(&Verifier) -> Option<Option<String>> + Send + 'static,
    {
        let Logins { throttle, known, hashing, suspects } = &self.broker.logins;
        let attempt = throttle.lock().attempt(self.origin.source, self.split(user));
        let wait_for_turn = async {
            // The record is read with a turn in hand, or a burst would all be let through before its first failure.
            let turn = hashing.clone().acquire_owned().await.ok()?;
            let (now, suspect) = (moorline_runtime::now(), self.is_suspect(attempt));
            let not_before = throttle.lock().reserve(attempt, now)?;
            if not_before <= now && !suspect {
                return Some((turn, None));
            }
            drop(turn);
            sleep_until(not_before.into()).await;
            let place_in_queue = suspects.acquire().await.ok()?;
            Some((hashing.clone().acquire_owned().await.ok()?, Some(place_in_queue)))
        };
        let Ok(Some((turn, place_in_queue))) = timeout_at(self.origin.deadline.into(), wait_for_turn).await else {
            self.refuse(self.look_up(user).0.as_deref(), "it would have waited too long behind other attempts");
            return LoginStep::TryLater;
        };
        let (profile, verifier) = self.look_up(user);
        // Only now that the throttle has let it through, or a guesser would take a slow answer for a no.
        let is_known = |candidate: &&Arc<Profile>| mac.is_some_and(|mac| known.fits(candidate, mac));
        let (own, known_owner) = (profile.clone(), profile.iter().chain(&namesakes).find(is_known).cloned());
        let find = move |turn| {
            let fitting = |other: Arc<Profile>| Some((check(other.password.as_ref()?)?, other));
            (check(&verifier).zip(own).or_else(|| namesakes.into_iter().find_map(fitting)), turn)
        };
        let (verdict, turn) = match known_owner {
            Some(owner) => (Some((None, owner)), turn),
            None => {
                let (verdict, turn) = blocking(move || find(turn)).await;
                if let Some(((_, owner), mac)) = verdict.as_ref().zip(mac) {
                    known.remember(owner, mac);
                }
                (verdict, turn)
            }
        };
        // A namesake's success must not clear the record of guesses at this user's password.
        if verdict.as_ref().is_none_or(|(_, found)| found.namespace == self.split(user).1) {
            throttle.lock().note(attempt, verdict.is_some(), now());
        }
        drop((turn, place_in_queue));
        if let Some((last_message, profile)) = verdict {
            return LoginStep::Accept(Admitted { profile, proof: Proof::Password }, last_message);
        }
        let why = if profile.is_some() { "the password is wrong" } else { "no ClientProfile has that name" };
        let refusal = self.refuse(profile.as_deref(), why);
        if self.is_suspect(attempt) {
            sleep(REFUSAL_DELAY).await;
        }
        refusal
    }

    fn is_suspect(&self, attempt: Attempt) -> bool {
        self.broker.logins.throttle.lock().is_suspect(attempt, now())
    }

    /// The name and the namespace.
    fn split<'u>(&'u self, user: &'u str) -> (&'u str, &'u str) {
        user.rsplit_once('@').unwrap_or((user, &self.home))
    }

    /// A decoy's salt is the same on every pod and after a restart, as a real one is, and no client can work it out.
    fn look_up(&self, user: &str) -> (Option<Arc<Profile>>, Verifier) {
        let (name, namespace) = self.split(user);
        let decoy = Verifier::decoy(&[self.broker.salt_seed(), format!("{name}@{namespace}").into_bytes()].concat());
        let profile = self.broker.node.table.read().profile(namespace, name);
        let verifier = profile.as_ref().and_then(|profile| profile.password.clone());
        (profile, verifier.unwrap_or(decoy))
    }

    fn admit_or_refuse(&self, profile: Option<Arc<Profile>>, proof: Proof, why: &str) -> LoginStep {
        profile.map_or_else(|| self.refuse(None, why), |profile| LoginStep::Accept(Admitted { profile, proof }, None))
    }

    /// A name that is no profile's stays out of the log: it may be a password in the wrong field.
    fn refuse(&self, profile: Option<&Profile>, why: &str) -> LoginStep {
        self.broker.counters.failed_logins.fetch_add(1, Ordering::Relaxed);
        let user = profile.map(|profile| format!("{}@{}", profile.name, profile.namespace));
        log_ratelimited!(50, warn, peer = %self.origin.peer, user, "refused a login: {why}");
        LoginStep::Refuse
    }
}

/// For nonces and tokens.
pub fn random_text() -> String {
    let bytes: [u8; 32] = ring::rand::generate(&SystemRandom::new()).expect("the system has randomness").expose();
    URL_SAFE_NO_PAD.encode(bytes)
}
