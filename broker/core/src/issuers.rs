//! The issuers that the broker trusts, each with the keys that were last read. Another crate reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use moorline_model::IssuerSettings;
use moorline_runtime::unix_ms;
use moorline_tokens::{Fault, Keys, Token, Unverified};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::limits::NEW_KEYS_TIMEOUT;

#[derive(Clone, Default)]
pub struct Issuers(Arc<[Issuer]>);

pub struct Issuer {
    pub settings: IssuerSettings,
    /// It changes at the end of every attempt to read them.
    keys: watch::Sender<Option<Arc<Keys>>>,
    is_failing: AtomicBool,
    keys_wanted: Notify,
}

impl Issuers {
    pub fn new(settings: Vec<IssuerSettings>) -> Self {
        let new = |settings| {
            let (keys, is_failing, keys_wanted) = Default::default();
            Issuer { settings, keys, is_failing, keys_wanted }
        };
        Self(settings.into_iter().map(new).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Issuer> {
        self.0.iter()
    }

    pub(crate) fn may_have_issued(&self, token: &Unverified) -> bool {
        self.named_by(token).next().is_some()
    }

    /// Takes up to milliseconds: call it off the I/O threads.
    pub(crate) fn verify(&self, token: &Unverified) -> Result<Token, Fault> {
        let verify = |issuer: &Issuer| issuer.keys().ok_or(Fault::NoKeys)?.verify(&issuer.settings, token, unix_ms());
        self.named_by(token).map(verify).reduce(Result::or).unwrap_or(Err(Fault::Issuer))
    }

    /// Asks for the keys to be read again, since the issuer may have rotated them. True if any have been in time.
    pub(crate) async fn await_new_keys(&self, token: &Unverified) -> bool {
        let read_again = async |issuer: &Issuer| {
            let mut keys = issuer.keys.subscribe();
            issuer.keys_wanted.notify_one();
            timeout(NEW_KEYS_TIMEOUT, keys.changed()).await.is_ok()
        };
        join_all(self.named_by(token).map(read_again).collect::<Vec<_>>()).await.contains(&true)
    }

    fn named_by(&self, token: &Unverified) -> impl Iterator<Item = &Issuer> {
        self.iter().filter(|issuer| match issuer.keys() {
            Some(keys) => keys.issuer == token.issuer,
            // The cluster's `iss` comes with its keys.
            None if issuer.settings.is_own_cluster() => token.names_service_account(),
            None => issuer.settings.issuer == token.issuer,
        })
    }
}

impl Issuer {
    /// Ends an attempt to read the keys. With `None` it has failed, and the last ones stay in use.
    pub fn note_keys(&self, read: Option<Keys>) {
        self.is_failing.store(read.is_none(), Ordering::Relaxed);
        self.keys.send_modify(|keys| *keys = read.map(Arc::new).or(keys.take()));
    }

    /// Whether the last attempt to read the keys failed.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    /// Returns once a token has come that none of the keys fits.
    pub async fn keys_wanted(&self) {
        self.keys_wanted.notified().await;
    }

    fn keys(&self) -> Option<Arc<Keys>> {
        self.keys.borrow().clone()
    }
}
