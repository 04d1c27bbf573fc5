//! The server's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), without channel binding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use moorline_model::Verifier;

use crate::limits::MAX_SCRAM_MESSAGE_BYTES;

const MALFORMED: &str = "the first SCRAM message is malformed";

/// An exchange that awaits the client's proof.
pub(super) struct Exchange {
    pub user: String,
    /// The server's first message.
    pub challenge: String,
    /// The client's first message, without its GS2 header.
    greeting: String,
    /// How the client's final message has to begin: with that header, and with both nonces.
    expected: String,
}

impl Exchange {
    pub fn begin(message: &[u8], our_nonce: &str, find: impl FnOnce(&str) -> Verifier) -> Result<Self, &'static str> {
        let message = text(message).ok_or(MALFORMED)?;
        let (binding, rest) = message.split_once(',').ok_or(MALFORMED)?;
        let (act_as, greeting) = rest.split_once(',').ok_or(MALFORMED)?;
        let mut attributes = greeting.split(',');
        let mut attribute = |name| attributes.next().and_then(|found| found.strip_prefix(name)).ok_or(MALFORMED);
        let (user, nonce) = (attribute("n=")?, attribute("r=")?);
        if !matches!(binding, "n" | "y") {
            return Err("SCRAM with channel binding is not offered");
        }
        if !act_as.is_empty() && act_as.strip_prefix("a=") != Some(user) {
            return Err("a user cannot act as another");
        }
        if nonce.is_empty() || !nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(MALFORMED);
        }
        let user = user.replace("=2C", ",").replace("=3D", "=");
        Ok(Self {
            challenge: format!("r={nonce}{our_nonce},{}", find(&user).scram_parameters()),
            expected: format!("c={},r={nonce}{our_nonce},", STANDARD.encode(format!("{binding},{act_as},"))),
            greeting: greeting.to_owned(),
            user,
        })
    }

    /// The server's final message, if the client has proved that it knows the password.
    pub fn finish(&self, message: &[u8], verifier: &Verifier) -> Option<String> {
        let message = text(message).filter(|message| message.starts_with(&self.expected))?;
        let (signed, proof) = message.rsplit_once(",p=")?;
        let exchange = format!("{},{},{signed}", self.greeting, self.challenge);
        let signature = verifier.check_proof(exchange.as_bytes(), &STANDARD.decode(proof).ok()?)?;
        Some(format!("v={}", STANDARD.encode(signature)))
    }
}

fn text(message: &[u8]) -> Option<&str> {
    str::from_utf8(message).ok().filter(|text| text.len() <= MAX_SCRAM_MESSAGE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    // The example in RFC 7677, section 3, whose password is "pencil".
    const VERIFIER: &str = "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";
    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const FINAL: &str =
        "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn verifier() -> Verifier {
        VERIFIER.to_owned().try_into().unwrap()
    }

    fn finish(first: &str, nonce: &str, last: &str) -> Option<String> {
        Exchange::begin(first.as_bytes(), nonce, |_| verifier()).unwrap().finish(last.as_bytes(), &verifier())
    }

    #[test]
    fn the_exchange_of_the_rfc_runs_as_written() {
        assert!(verifier().accepts(b"pencil"));
        let exchange = Exchange::begin(FIRST.as_bytes(), NONCE, |_| verifier()).unwrap();
        assert_eq!(exchange.user, "user");
        assert_eq!(exchange.challenge, format!("r=rOprNGfwEbeRWgbNEkqO{NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"));
        assert_eq!(finish(FIRST, NONCE, FINAL).unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }

    #[test]
    fn a_proof_fits_only_its_own_exchange() {
        assert_eq!(finish(FIRST, "another", FINAL), None);
        assert_eq!(finish(&FIRST.replacen('n', "y", 1), NONCE, FINAL), None);
        assert_eq!(finish(&FIRST.replace("user", "other"), NONCE, FINAL), None);
        for changed in [FINAL.replace("p=dHzb", "p=eHzb"), FINAL.replace("dVQ=", ""), FINAL.replace("VQ=", "VQAAAAA")] {
            assert_eq!(finish(FIRST, NONCE, &changed), None, "{changed}");
        }
    }

    #[test]
    fn a_first_message_that_asks_for_more_than_we_do_is_refused() {
        let begin = |message: &str| Exchange::begin(message.as_bytes(), NONCE, |_| verifier()).map(|begun| begun.user);
        assert_eq!(begin("y,a=a=2Cb=3D,n=a=2Cb=3D,r=x,e=extension").unwrap(), "a,b=");
        let long = format!("n,,n=user,r={}", "x".repeat(MAX_SCRAM_MESSAGE_BYTES));
        for bad in ["", "n,,n=user", "n,,n=user,r=", "p=tls-unique,,n=u,r=x", "n,a=b,n=u,r=x", "n,,m=1,n=u,r=x", &long]
        {
            assert!(begin(bad).is_err(), "{bad}");
        }
    }
}
