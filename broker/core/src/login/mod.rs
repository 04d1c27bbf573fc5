//! Finds out who a client is.
//!
//! A name that does not exist gets a decoy verifier and goes the same way as one that does, so that neither the answers
//! nor their timing tell the two apart.
//!
//! A virtual host chooses the namespace in which a bare user name is looked up. Many clients name it only in their open,
//! which comes after SASL. So their password is kept until then, and checked again if the namespace is another.

mod scram;
mod token;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use moorline_metadata::{Profile, Proof};
use moorline_model::names::namespace_of_vhost;
use moorline_model::{Error, Verifier};
use moorline_runtime::{blocking, log_ratelimited, now, unix_ms};
use moorline_tokens::{Fault, Token, Unverified};
use ring::rand::SystemRandom;
use tokio::time::sleep_until;

use self::scram::Exchange;
pub(crate) use self::token::refresh;
use crate::broker::Broker;
use crate::limits::{MAX_NAME_BYTES, MAX_NAMESAKES, NAMESAKE_REFUSAL_TIME, UNGUESSABLE_PASSWORD_BYTES};
use crate::login_limits::{Attempt, BUSY, PasswordMac};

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
    /// A token may also come as a password.
    Token {
        user: String,
        token: String,
    },
    /// The first message of SCRAM-SHA-256, or the answer to [`LoginStep::Challenge`].
    Scram(Vec<u8>),
}

/// The ways to log in that can succeed. A password always can.
pub struct Methods {
    pub certificate: bool,
    pub scram: bool,
    pub token: bool,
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
    /// A user name and a token that is good, until the open has said in which namespace.
    token: Option<(String, Token)>,
    token_fault: Option<Fault>,
    /// The client may name its virtual host only after it has logged in.
    vhost_may_follow: bool,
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
    /// The token is good. [`Login::enter_with_token`] finds its profile.
    AcceptToken,
    Refuse,
    TryLater(String),
}

impl<'a> Login<'a> {
    pub fn new(broker: &'a Broker, origin: &'a Origin) -> Self {
        Self {
            broker,
            origin,
            scram: None,
            home: broker.settings.namespace.clone(),
            plain: None,
            token: None,
            token_fault: None,
            vhost_may_follow: broker.settings.rabbitmq_compat,
        }
    }

    /// For a protocol in which every client names a virtual host, and does so after its login.
    pub fn before_vhost(broker: &'a Broker, origin: &'a Origin) -> Self {
        Self { vhost_may_follow: true, ..Self::new(broker, origin) }
    }

    pub fn methods(&self) -> Methods {
        let (certificate, table) = (self.certified().is_some(), self.broker.node.table.read());
        let is_open = table.open_profile().is_some();
        let token = table.profiles().any(|profile| profile.takes_tokens());
        Methods { certificate, token, scram: !is_open, anonymous: is_open || table.anonymous_profile().is_some() }
    }

    pub async fn step(&mut self, credentials: Credentials, vhost: Option<&str>) -> LoginStep {
        let named = vhost.and_then(namespace_of_vhost);
        let may_be_elsewhere = named.is_none() && self.vhost_may_follow;
        self.home = named.unwrap_or_else(|| self.broker.settings.namespace.clone());
        let (open, anonymous) = {
            let table = self.broker.node.table.read();
            (table.open_profile(), table.anonymous_profile())
        };
        match credentials {
            _ if open.is_some() => self.admit_or_refuse(open, Proof::Nothing, "the broker is closed"),
            Credentials::Anonymous => self.admit_or_refuse(anonymous, Proof::Nothing, "no ClientProfile is anonymous"),
            Credentials::Certificate { act_as } => self.check_certificate(&act_as),
            Credentials::Token { user, token } => self.check_token(user, &token).await,
            Credentials::Password { user, password } if self.is_token(&password) => {
                self.check_token(user, &password).await
            }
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
                    self.check_password(&user, self.attempt(&user), Vec::new(), None, move |verifier| {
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
        check_vhost(vhost)?;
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
            LoginStep::TryLater(why) => Err(Error::over_limit(why)),
            LoginStep::Refuse | LoginStep::Challenge(_) | LoginStep::AcceptToken => Err(Error::unauthorized(format!(
                "the virtual host is the namespace {wanted}: log in as one of its ClientProfiles, NAME@{wanted}"
            ))),
        }
    }

    /// Follows [`LoginStep::AcceptToken`].
    pub fn enter_with_token(&mut self, vhost: Option<&str>) -> Result<Admitted, Error> {
        check_vhost(vhost)?;
        let (user, token) = self.token.take().ok_or_else(|| Error::unauthorized("the client has not logged in"))?;
        // An e-mail address, which XOAUTH2's clients like to send, names no namespace.
        let named = user
            .rsplit_once('@')
            .filter(|(_, it)| !it.contains('.') || self.broker.node.table.read().namespace(it).is_some());
        let (name, by_name) = named.map_or((user.as_str(), None), |(name, namespace)| (name, Some(namespace)));
        let by_vhost = vhost.and_then(namespace_of_vhost);
        let chosen = match (by_name, by_vhost.as_deref()) {
            (Some(one), Some(other)) if one != other => Err(Error::unauthorized(format!(
                "the login is in the namespace {one}, and the virtual host is {other}"
            ))),
            (one, other) => {
                let namespace = one.or(other).or(token.service_account().map(|(own, _)| own)).unwrap_or(&self.home);
                token::profile_for(&self.broker.node.table.read(), &token, namespace, name)
            }
        };
        chosen.map(|(profile, proof)| Admitted { profile, proof }).inspect_err(|error| {
            self.refuse(None, &format!("a token of {:?}: {:?}", token.subject, error.description));
        })
    }

    /// A whole login in one step, for a protocol that has no open.
    pub async fn complete(&mut self, credentials: Credentials) -> Result<Admitted, Error> {
        let home = self.broker.settings.namespace.clone();
        match self.step(credentials, Some(&home)).await {
            LoginStep::Accept(admitted, _) => Ok(admitted),
            LoginStep::AcceptToken => self.enter_with_token(None),
            LoginStep::TryLater(why) => Err(Error::over_limit(why)),
            LoginStep::Refuse | LoginStep::Challenge(_) => Err(Error::unauthorized(match self.token_fault {
                Some(fault) => fault.to_string(),
                None => "the name or the password is wrong".to_owned(),
            })),
        }
    }

    /// A password stays one, whatever it looks like, unless it names an issuer that the broker trusts.
    fn is_token(&mut self, password: &str) -> bool {
        let Ok(token) = Unverified::parse(password) else { return false };
        let is_trusted = self.broker.settings.issuers.may_have_issued(&token);
        self.token_fault = (!is_trusted).then_some(Fault::Issuer);
        is_trusted
    }

    async fn check_token(&mut self, user: String, text: &str) -> LoginStep {
        let why = match token::verify(self.broker, self.origin.source, self.origin.deadline, text).await {
            Some(Ok(token)) => {
                self.token = Some((user, token));
                return LoginStep::AcceptToken;
            }
            Some(Err(fault @ Fault::NoKeys)) => fault.to_string(),
            Some(Err(fault)) => {
                self.token_fault = Some(fault);
                return self.refuse(None, &fault.to_string());
            }
            None => BUSY.to_owned(),
        };
        self.refuse(None, &why);
        LoginStep::TryLater(why)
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
        let (logins, source) = (&self.broker.logins, self.origin.source);
        let mac = logins.known.mac(&password);
        let attempt = match password.len() >= UNGUESSABLE_PASSWORD_BYTES {
            true => logins.throttle.lock().attempt_with(source, (self.split(user), mac)),
            false => self.attempt(user),
        };
        self.check_password(user, attempt, namesakes, Some(mac), move |verifier| {
            verifier.accepts(password.as_bytes()).then_some(None)
        })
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
        attempt: Attempt,
        namesakes: Vec<Arc<Profile>>,
        mac: Option<PasswordMac>,
        check: F,
    ) -> LoginStep
    where
        F: Fn(&Verifier) -> Option<Option<String>> + Send + 'static,
    {
        let logins = &self.broker.logins;
        let Some(turn) = logins.turn(attempt, self.origin.deadline).await else {
            self.refuse(self.look_up(user).0.as_deref(), "it would have waited too long behind other attempts");
            return LoginStep::TryLater(BUSY.to_owned());
        };
        let (unix_ms, (profile, verifier)) = (unix_ms(), self.look_up(user));
        // Only now that the throttle has let it through, or a guesser would take a slow answer for a no.
        let is_known = |candidate: &&Arc<Profile>| mac.is_some_and(|mac| logins.known.fits(candidate, mac, unix_ms));
        let (own, known_owner) = (profile.clone(), profile.iter().chain(&namesakes).find(is_known).cloned());
        let find = move |turn| {
            let fitting = |other: Arc<Profile>| Some((check(&other.verifier(unix_ms)?.0)?, other));
            (check(&verifier).zip(own).or_else(|| namesakes.into_iter().find_map(fitting)), turn)
        };
        let (verdict, turn) = match known_owner {
            Some(owner) => (Some((None, owner)), turn),
            None => {
                let (verdict, turn) = blocking(move || find(turn)).await;
                if let Some(((_, owner), mac)) = verdict.as_ref().zip(mac)
                    && let Some((_, until_unix_ms)) = owner.verifier(unix_ms)
                {
                    logins.known.remember(owner, mac, until_unix_ms);
                }
                (verdict, turn)
            }
        };
        // A namesake's success must not clear the record of guesses at this user's password.
        if verdict.as_ref().is_none_or(|(_, found)| found.namespace == self.split(user).1) {
            logins.throttle.lock().note(attempt, verdict.is_some(), now());
        }
        drop(turn);
        if let Some((last_message, profile)) = verdict {
            return LoginStep::Accept(Admitted { profile, proof: Proof::Password }, last_message);
        }
        let why = match (self.token_fault, &profile) {
            (Some(fault), _) => &fault.to_string(),
            (None, Some(_)) => "the password is wrong",
            (None, None) => "no ClientProfile has that name",
        };
        let refusal = self.refuse(profile.as_deref(), why);
        logins.delay_refusal(attempt).await;
        refusal
    }

    fn attempt(&self, user: &str) -> Attempt {
        self.broker.logins.throttle.lock().attempt(self.origin.source, self.split(user))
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
        let verifier = profile.as_ref().and_then(|profile| profile.verifier(unix_ms()));
        (profile, verifier.map_or(decoy, |(verifier, _)| verifier))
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

fn check_vhost(vhost: Option<&str>) -> Result<(), Error> {
    match vhost.is_some_and(|name| name.len() > MAX_NAME_BYTES) {
        true => Err(Error::invalid(format!("the virtual host's name is longer than {MAX_NAME_BYTES} bytes"))),
        false => Ok(()),
    }
}

/// For nonces and tokens.
pub fn random_text() -> String {
    let bytes: [u8; 32] = ring::rand::generate(&SystemRandom::new()).expect("the system has randomness").expose();
    URL_SAFE_NO_PAD.encode(bytes)
}
