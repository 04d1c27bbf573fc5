//! Keeps each issuer's keys current.
//!
//! Tokens are checked against the keys that were last read, and a copy of those is kept in the data folder. So logins go
//! on while an issuer or the API server is down, even on a pod that restarts meanwhile.

mod fetch;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use moorline_core::Issuer;
use moorline_model::{IssuerSettings, text};
use moorline_tokens::Keys;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{sleep, timeout};

pub(crate) use self::fetch::check_url;
use self::fetch::{ApiServer, get};
use crate::limits::{KEYS_FILE_PERIOD, KEYS_MIN_INTERVAL, KEYS_PERIOD, KEYS_RETRY};

const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const CLUSTER_KEYS_PATH: &str = "/openid/v1/jwks";

/// What an issuer has published.
#[derive(PartialEq, Serialize, Deserialize)]
struct Published {
    /// The copy counts only for an issuer that is still configured in the same way.
    settings: IssuerSettings,
    issuer: String,
    keys: Value,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

/// Runs until it is dropped.
pub(crate) async fn follow(issuer: &Issuer, data_dir: &Path) {
    let (name, file) = (&issuer.settings.name, data_dir.join(format!("issuer-{}.json", issuer.settings.name)));
    let mut kept = read_copy(&file).filter(|kept| kept.settings == issuer.settings);
    if let Some(keys) = kept.as_ref().and_then(|kept| kept.parse().ok()) {
        issuer.note_keys(Some(keys));
    }
    loop {
        let is_fetched = issuer.settings.keys_file.is_none();
        let period = match read(&issuer.settings).await.and_then(|it| Ok((it.parse()?, it))) {
            Ok((keys, published)) => {
                if issuer.is_failing() || kept.as_ref() != Some(&published) {
                    tracing::info!(issuer = name, "read an issuer's keys");
                }
                // A file may hold secrets, and is there after a restart anyway.
                if is_fetched && kept.as_ref() != Some(&published) {
                    keep_copy(file.clone(), &published).await;
                }
                issuer.note_keys(Some(keys));
                kept = Some(published);
                if is_fetched { KEYS_PERIOD } else { KEYS_FILE_PERIOD }
            }
            Err(error) => {
                if !issuer.is_failing() {
                    let (error, has_earlier_keys) = (format!("{error:#}"), kept.is_some());
                    tracing::warn!(issuer = name, error, has_earlier_keys, "cannot read an issuer's keys; retrying");
                }
                issuer.note_keys(None);
                KEYS_RETRY
            }
        };
        // Anyone can send a token with an unknown key, so that must not set the pace.
        sleep(KEYS_MIN_INTERVAL).await;
        let _ = timeout(period, issuer.keys_wanted()).await;
    }
}

impl Published {
    fn parse(&self) -> anyhow::Result<Keys> {
        Keys::new(self.issuer.clone(), &self.keys).map_err(|why| anyhow!("the keys cannot be used: {why}"))
    }
}

async fn read(settings: &IssuerSettings) -> anyhow::Result<Published> {
    let (mut issuer, ca_file) = (settings.issuer.clone(), settings.ca_file.as_deref());
    let keys = if let Some(file) = &settings.keys_file {
        let json = text::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        serde_json::from_str(&json).with_context(|| format!("{} is not JSON", file.display()))?
    } else if let Some(url) = &settings.keys_url {
        get(url, ca_file, None).await?
    } else if settings.is_own_cluster() {
        // The cluster's `jwks_uri` may be a public address, which a pod need not be able to reach.
        let server = ApiServer::of_pod()?;
        issuer = server.get::<Discovery>(DISCOVERY_PATH).await?.issuer;
        server.get(CLUSTER_KEYS_PATH).await?
    } else {
        let found: Discovery = get(&format!("{}{DISCOVERY_PATH}", issuer.trim_end_matches('/')), ca_file, None).await?;
        ensure!(found.issuer == issuer, "it calls itself {:?}, and not {issuer:?}", found.issuer);
        get(&found.jwks_uri, ca_file, None).await?
    };
    Ok(Published { settings: settings.clone(), issuer, keys })
}

fn read_copy(file: &Path) -> Option<Published> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

async fn keep_copy(file: PathBuf, published: &Published) {
    let (draft, json) = (file.with_extension("new"), serde_json::to_vec(published).expect("it is plain data"));
    let write = async {
        tokio::fs::write(&draft, json).await?;
        tokio::fs::File::open(&draft).await?.sync_all().await?;
        tokio::fs::rename(&draft, &file).await
    };
    // A broker on a full disk still takes logins.
    if let Err(error) = write.await {
        tracing::warn!(%error, "cannot keep an issuer's keys in {}", file.display());
    }
}
