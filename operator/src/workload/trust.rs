//! The certificates that a Broker's pods may be serving. It does no I/O, and is told the time.
//!
//! A pod sees a changed Secret up to two minutes late, and keeps its old certificate if the new one is bad. So the
//! operator and the clients go on trusting the former ones for a while.

use serde::{Deserialize, Serialize};

use crate::bounds::{FORMER_CERTIFICATE_SECONDS, MAX_TRUSTED_CERTIFICATES};

/// The newest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Trust(Vec<Trusted>);

#[derive(Serialize, Deserialize)]
struct Trusted {
    fingerprint: String,
    /// As PEM.
    authority: Option<String>,
    since: i64,
}

impl Trust {
    pub fn add(&mut self, fingerprint: String, authority: Option<String>, now: i64) {
        if self.0.first().is_none_or(|newest| (&newest.fingerprint, &newest.authority) != (&fingerprint, &authority)) {
            self.0.retain(|former| former.fingerprint != fingerprint);
            self.0.insert(0, Trusted { fingerprint, authority, since: now });
            self.0.truncate(MAX_TRUSTED_CERTIFICATES);
        }
    }

    /// Only for when every pod runs the current settings, and so mounts the newest.
    pub fn forget_former(&mut self, now: i64) {
        if self.0.first().is_some_and(|newest| now - newest.since > FORMER_CERTIFICATE_SECONDS) {
            self.0.truncate(1);
        }
    }

    pub fn fingerprints(&self) -> Vec<String> {
        self.0.iter().map(|trusted| trusted.fingerprint.clone()).collect()
    }

    /// `None` if the newest came without a CA, which leaves clients to their system's.
    pub fn bundle(&self) -> Option<Vec<u8>> {
        self.0.first()?.authority.as_ref()?;
        let mut bundle = String::new();
        for authority in self.0.iter().filter_map(|trusted| trusted.authority.as_deref().map(str::trim)) {
            if !bundle.contains(authority) {
                bundle.extend([authority, "\n"]);
            }
        }
        Some(bundle.into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn former_certificates_are_trusted_for_a_while() {
        let mut trust = Trust::default();
        for (fingerprint, authority, now) in [("1", "A", 0), ("2", "A\n", 10), ("3", "B", 20), ("3", "B", 30)] {
            trust.add(fingerprint.into(), Some(authority.into()), now);
        }
        trust.forget_former(20 + FORMER_CERTIFICATE_SECONDS);
        assert_eq!(trust.fingerprints(), ["3", "2", "1"]);
        assert_eq!(trust.bundle().unwrap(), b"B\nA\n");
        trust.forget_former(21 + FORMER_CERTIFICATE_SECONDS);
        assert_eq!((trust.fingerprints(), trust.bundle().unwrap()), (vec!["3".into()], b"B\n".into()));
        trust.add("4".into(), None, 40);
        assert_eq!(trust.bundle(), None);
    }
}
