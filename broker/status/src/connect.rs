//! A pod's access to the API server.

use kube::{Client, Config};

pub(crate) const FIELD_MANAGER: &str = "moorline-broker";

/// Why reporting cannot start.
#[derive(Debug, thiserror::Error)]
#[error("cannot report status without a pod's access to Kubernetes: {0}")]
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

pub(crate) fn client() -> Result<Client, Error> {
    let mut config = Config::incluster().map_err(|error| Error(error.into()))?;
    // A later round retries, with newer figures.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| Error(error.into()))
}
