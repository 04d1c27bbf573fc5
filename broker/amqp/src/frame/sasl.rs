//! The frames of the SASL exchange.

use fe2o3_amqp_types::primitives::Symbol;
use fe2o3_amqp_types::sasl::{SaslChallenge, SaslCode, SaslMechanisms, SaslOutcome};

use super::encode;
use crate::{Credentials, Error, Mechanism, condition};

pub(crate) fn write_mechanisms(out: &mut Vec<u8>, mechanisms: &[Mechanism]) {
    let names: Vec<_> = mechanisms.iter().map(|mechanism| Symbol::new(mechanism.name())).collect();
    encode(out, &SaslMechanisms { sasl_server_mechanisms: names.into() });
}

pub(crate) fn write_challenge(out: &mut Vec<u8>, challenge: &[u8]) {
    encode(out, &SaslChallenge { challenge: challenge.to_vec().into() });
}

pub(crate) fn write_outcome(out: &mut Vec<u8>, code: SaslCode, data: Option<&[u8]>) {
    encode(out, &SaslOutcome { code, additional_data: data.map(|data| data.to_vec().into()) });
}

pub(crate) fn read_response(mechanism: Mechanism, response: &[u8]) -> Result<Credentials, Error> {
    match mechanism {
        Mechanism::External => Ok(Credentials::External { act_as: String::from_utf8_lossy(response).into_owned() }),
        Mechanism::ScramSha256 => Ok(Credentials::Scram(response.to_vec())),
        Mechanism::Plain => read_plain(response),
        Mechanism::XOAuth2 => read_xoauth2(response),
        Mechanism::Anonymous => Ok(Credentials::Anonymous),
    }
}

/// Reads `user=NAME` and `auth=Bearer TOKEN`, each of which ends with the byte 1.
fn read_xoauth2(response: &[u8]) -> Result<Credentials, Error> {
    let response = str::from_utf8(response).unwrap_or_default();
    let field = |name| response.split('\x01').find_map(|pair| pair.strip_prefix(name));
    let bearer = field("auth=").and_then(|auth| auth.split_once(' ')).filter(|it| it.0.eq_ignore_ascii_case("bearer"));
    let missing = || Error::new(condition::UNAUTHORIZED_ACCESS, "the XOAUTH2 response has no auth=Bearer TOKEN");
    let (_, token) = bearer.ok_or_else(missing)?;
    Ok(Credentials::Token { user: field("user=").unwrap_or_default().to_owned(), token: token.to_owned() })
}

/// Reads a PLAIN response: whom to act as, the user and the password, with a zero byte between them (RFC 4616).
fn read_plain(response: &[u8]) -> Result<Credentials, Error> {
    let refuse = |why| Error::new(condition::UNAUTHORIZED_ACCESS, why);
    let mut parts = str::from_utf8(response).map_err(|_| refuse("the PLAIN response is not UTF-8"))?.split('\0');
    let (Some(act_as), Some(user), Some(password), None) = (parts.next(), parts.next(), parts.next(), parts.next())
    else {
        return Err(refuse("the PLAIN response does not have three parts"));
    };
    if !act_as.is_empty() && act_as != user {
        return Err(refuse("a user cannot act as another: leave the authorization identity empty"));
    }
    Ok(Credentials::Plain { user: user.to_owned(), password: password.to_owned() })
}
