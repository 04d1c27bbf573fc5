//! Whom the client trusts.

use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Trusts what the `authorities`, or else the system's, have issued for the host. It also trusts the very certificate
/// that is `known`, since one that was given to a Broker may name only a public host. Both are PEM.
pub(super) fn config(authorities: Option<&[u8]>, known: Option<&[u8]>) -> anyhow::Result<Arc<ClientConfig>> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but the whole project uses one provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let known = known.and_then(|pem| CertificateDer::from_pem_slice(pem).ok());
    let issued = match issued_by(authorities, provider.clone()) {
        Err(error) if known.is_none() => return Err(error),
        issued => issued.ok(),
    };
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let verifier = Arc::new(Trust { known, issued, provider });
    Ok(Arc::new(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()))
}

fn issued_by(pem: Option<&[u8]>, provider: Arc<CryptoProvider>) -> anyhow::Result<Arc<dyn ServerCertVerifier>> {
    let Some(pem) = pem else {
        let verifier = rustls_platform_verifier::Verifier::new(provider);
        return Ok(Arc::new(verifier.context("cannot read the system's authorities; name one with --ca-file")?));
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    ensure!(!roots.is_empty(), "there is no PEM certificate among the authorities to trust");
    Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?)
}

#[derive(Debug)]
struct Trust {
    known: Option<CertificateDer<'static>>,
    issued: Option<Arc<dyn ServerCertVerifier>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.known.as_deref() == Some(&leaf[..]) {
            return Ok(ServerCertVerified::assertion());
        }
        let issued = self.issued.as_ref().ok_or(Error::General("the certificate is not this Broker's".into()))?;
        issued.verify_server_cert(leaf, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
