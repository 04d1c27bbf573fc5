//! Checks a bearer token, and finds the profile that it logs in as.
//!
//! Any tenant can write any claims into a profile, so claims never choose the namespace. A ServiceAccount's is its own,
//! and for any other token the client names it, as it would with a password.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use moorline_metadata::{Profile, Proof, RoutingTable, TokenProof, TokenRule};
use moorline_model::Error;
use moorline_runtime::{blocking, now};
use moorline_tokens::{Fault, Token, Unverified};

use crate::broker::Broker;
use crate::limits::REFRESH_TIMEOUT;
use crate::login_limits::BUSY;

/// `None` if it would wait too long behind other attempts.
pub(super) async fn verify(
    broker: &Broker,
    source: IpAddr,
    deadline: Instant,
    text: &str,
) -> Option<Result<Token, Fault>> {
    let (logins, issuers, token) = (&broker.logins, &broker.settings.issuers, Arc::new(Unverified::parse(text)));
    let attempt = logins.throttle.lock().attempt_with(source, text);
    let check = async || {
        let (turn, issuers, token) = (logins.turn(attempt, deadline).await?, issuers.clone(), token.clone());
        let check = move || ((*token).as_ref().map_err(|fault| *fault).and_then(|token| issuers.verify(token)), turn);
        let (verdict, _turn) = blocking(check).await;
        logins.throttle.lock().note(attempt, verdict.is_ok(), now());
        Some(verdict)
    };
    let mut verdict = check().await?;
    if let (Err(Fault::Signature | Fault::NoKeys), Ok(token)) = (&verdict, &*token)
        && issuers.await_new_keys(token).await
    {
        verdict = check().await?;
    }
    if verdict.is_err() {
        logins.delay_refusal(attempt).await;
    }
    Some(verdict)
}

/// `name` is what the client calls itself. Clients that have to send some name send any, so one that is no profile's
/// leaves the choice to the broker.
pub(super) fn profile_for(
    table: &RoutingTable,
    token: &Token,
    namespace: &str,
    name: &str,
) -> Result<(Arc<Profile>, Proof), Error> {
    let candidates: Vec<_> = match table.profile(namespace, name).filter(|_| !name.is_empty()) {
        Some(named) => vec![named],
        None => table.namespace(namespace).into_iter().flat_map(|it| it.profiles().cloned()).collect(),
    };
    let mut takers: Vec<_> = candidates.into_iter().filter_map(|it| Some((proof_for(&it, token)?, it))).collect();
    if takers.len() > 1 {
        let mut names: Vec<_> = takers.iter().map(|(_, profile)| format!("{}@{namespace}", profile.name)).collect();
        names.sort_unstable();
        return Err(Error::unauthorized(format!(
            "several ClientProfiles take this token: name one of {}",
            names.join(", ")
        )));
    }
    takers.pop().map(|(proof, profile)| (profile, proof)).ok_or_else(|| {
        Error::unauthorized(match token.service_account() {
            Some((home, account)) => format!(
                "the token is good, but the ServiceAccount {home}/{account} is not that of this ClientProfile, or of any \
                 in the namespace {namespace}"
            ),
            None => format!(
                "the token is good, but its claims are not those of this ClientProfile, or of any in the namespace \
                 {namespace}. Name the one that takes it, as NAME@NAMESPACE"
            ),
        })
    })
}

/// `None` unless the profile takes the token.
pub(super) fn proof_for(profile: &Profile, token: &Token) -> Option<Proof> {
    let is_own = |name: &&String| token.service_account() == Some((&profile.namespace, name));
    let as_account = profile.service_account.as_ref().filter(is_own).cloned().map(TokenRule::ServiceAccount);
    let rule = as_account.or_else(|| profile.oidc.clone().filter(|rule| token.satisfies(rule)).map(TokenRule::Oidc))?;
    let (subject, holder, expires_unix_ms) = (token.subject.clone(), token.holder, token.expires_unix_ms);
    Some(Proof::Token(Box::new(TokenProof { rule, subject, holder, expires_unix_ms })))
}

/// The proof that takes the place of `held`, if the new token is the same holder's and the profile takes it.
pub(crate) async fn refresh(
    broker: &Broker,
    source: IpAddr,
    profile: &Profile,
    held: &TokenProof,
    text: &str,
) -> Result<Proof, Error> {
    let verdict = verify(broker, source, now() + REFRESH_TIMEOUT, text).await;
    let token = match verdict.ok_or_else(|| Error::unavailable(BUSY))? {
        Err(fault @ Fault::NoKeys) => return Err(Error::unavailable(fault)),
        verdict => verdict.map_err(Error::unauthorized)?,
    };
    if token.holder != held.holder {
        return Err(Error::unauthorized("the new token is another user's"));
    }
    let refused = || Error::unauthorized(format!("the ClientProfile {:?} does not take the new token", profile.name));
    proof_for(profile, &token).ok_or_else(refused)
}
