//! Which certificates the command line trusts.

use std::sync::Arc;

use anyhow::Context;
use moorline_admin_client::tls::{self, client_config, fingerprint, provider};
use rustls::ClientConfig;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Trusts what the `authorities`, or else the system's, have issued for the host. It also trusts the very certificate
/// that is `pinned`, since one that was given to a Broker may name only a public host. Both are PEM.
pub(super) fn config(authorities: Option<&[u8]>, pinned: Option<&[u8]>) -> anyhow::Result<Arc<ClientConfig>> {
    let pin = pinned.and_then(|pem| CertificateDer::from_pem_slice(pem).ok()).map(|leaf| fingerprint(&leaf));
    let issued = match issued_by(authorities) {
        Err(error) if pin.is_none() => return Err(error),
        issued => issued.ok(),
    };
    Ok(client_config(pin.into_iter().collect(), issued))
}

fn issued_by(pem: Option<&[u8]>) -> anyhow::Result<Arc<dyn ServerCertVerifier>> {
    let Some(pem) = pem else {
        let verifier = rustls_platform_verifier::Verifier::new(provider());
        return Ok(Arc::new(verifier.context("cannot read the system's authorities; name one with --ca-file")?));
    };

    Ok(WebPkiServerVerifier::builder_with_provider(tls::authorities(pem)?.into(), provider()).build()?)
}
