//! Decides which certificates of a broker to trust: those that are pinned, and optionally what an authority issued.
//!
//! A chain and a name alone would not do. Pods are reached by address or through a port-forward, and a certificate that
//! a user gave to a Broker may name only a public host and come without its CA.

use std::sync::Arc;

use anyhow::{Context, ensure};
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::Socket;

/// SHA-256, in hexadecimal.
pub fn fingerprint(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but it is the one provider that kube uses too")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Trusts the certificates with these `fingerprints` under any name, and leaves all others to `fallback`, if any.
pub fn client_config(fingerprints: Vec<String>, fallback: Option<Arc<dyn ServerCertVerifier>>) -> Arc<ClientConfig> {
    let provider = provider();
    let pins = Pins { fingerprints, fallback, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("ring has the default versions").dangerous();
    Arc::new(builder.with_custom_certificate_verifier(Arc::new(pins)).with_no_client_auth())
}

pub fn authorities(pem: &[u8]) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    ensure!(!roots.is_empty(), "there is no PEM certificate among the authorities to trust");
    Ok(roots)
}

/// Runs the TLS handshake over `socket`.
pub async fn connect(
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
    socket: impl Socket + 'static,
) -> anyhow::Result<Box<dyn Socket>> {
    Ok(Box::new(TlsConnector::from(config).connect(name, socket).await.context("TLS failed")?))
}

#[derive(Debug)]
struct Pins {
    fingerprints: Vec<String>,
    fallback: Option<Arc<dyn ServerCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.fingerprints.contains(&fingerprint(leaf)) {
            return Ok(ServerCertVerified::assertion());
        }
        let fallback = self.fallback.as_ref().ok_or(Error::General("the certificate is not this Broker's".into()))?;
        fallback.verify_server_cert(leaf, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, ServerConfig, ServerConnection};

    use super::*;

    fn handshake(pin: impl Fn(&[u8]) -> String) -> Result<(), Error> {
        let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed([]).unwrap();
        let config = client_config(vec![pin(cert.der())], None);
        let server = ServerConfig::builder_with_provider(config.crypto_provider().clone());
        let server = server.with_safe_default_protocol_versions()?.with_no_client_auth();
        let server = server.with_single_cert(vec![cert.der().clone()], signing_key.serialize_der().try_into().unwrap());
        let mut server = ServerConnection::new(server?.into())?;
        let mut client = ClientConnection::new(config, "10.0.0.7".try_into().unwrap())?;
        while client.is_handshaking() {
            let (mut out, mut back) = (Vec::new(), Vec::new());
            client.write_tls(&mut out).unwrap();
            server.read_tls(&mut &out[..]).unwrap();
            server.process_new_packets()?;
            server.write_tls(&mut back).unwrap();
            client.read_tls(&mut &back[..]).unwrap();
            client.process_new_packets()?;
        }
        Ok(())
    }

    #[test]
    fn only_a_pinned_certificate_is_accepted() {
        assert_eq!(handshake(fingerprint), Ok(()));
        assert!(handshake(|_| fingerprint(b"another")).unwrap_err().to_string().contains("not this Broker's"));
    }
}
