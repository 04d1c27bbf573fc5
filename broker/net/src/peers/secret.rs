//! Mutual TLS 1.3 from a shared secret, with no certificate to issue or renew.
//!
//! Every node derives the same Ed25519 key from the secret, shows it as a raw public key (RFC 7250), and accepts no
//! other. Traffic keys come from the handshake's own exchange, so a secret that leaks does not open recorded traffic.

use std::io;
use std::sync::Arc;

use moorline_replication::Pipe;
use ring::hmac;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::ring::sign;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::denied;

/// What comes before the 32 bytes of an Ed25519 private key in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const PURPOSE: &[u8] = b"moorline peer key 1";

#[derive(Clone)]
pub(super) struct Secret {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

/// Accepts whoever can sign with this key.
#[derive(Debug)]
struct OnlyKey {
    public_key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Secret {
    pub fn new(secret: &str) -> Self {
        let key = derive_key(secret);
        Self::showing(key.clone(), &key)
    }

    /// Shows `ours`, and accepts only the holder of `theirs`.
    pub fn showing(ours: Arc<CertifiedKey>, theirs: &CertifiedKey) -> Self {
        let provider = crate::tls::provider();
        let (public_key, algorithms) = (theirs.cert[0].to_vec().into(), provider.signature_verification_algorithms);
        let verifier = Arc::new(OnlyKey { public_key, algorithms });
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring has TLS 1.3")
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(ours.clone())));
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .expect("ring has TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(ours)));
        (client.resumption, client.enable_sni) = (Resumption::disabled(), false);
        Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() }
    }

    pub async fn connect(&self, stream: impl Pipe + 'static) -> io::Result<Box<dyn Pipe>> {
        let unchecked_name = ServerName::try_from("moorline").expect("it is a valid name");
        Ok(Box::new(self.connector.connect(unchecked_name, stream).await.map_err(explain)?))
    }

    pub async fn accept(&self, stream: impl Pipe + 'static) -> io::Result<Box<dyn Pipe>> {
        Ok(Box::new(self.acceptor.accept(stream).await.map_err(explain)?))
    }
}

pub(super) fn derive_key(secret: &str) -> Arc<CertifiedKey> {
    let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, PURPOSE), secret.as_bytes());
    let key = sign::any_eddsa_type(&[PKCS8_PREFIX, seed.as_ref()].concat().into()).expect("any 32 bytes are a key");
    let public_key = key.public_key().expect("ring gives the public key").to_vec();
    Arc::new(CertifiedKey::new(vec![public_key.into()], key))
}

fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(_) | Error::AlertReceived(AlertDescription::AccessDenied)) => {
            denied("its peer secret differs from this node's; give all the same --peer-secret-file")
        }
        Some(fault) => denied(&format!("its TLS handshake failed: {fault}")),
        None => error,
    }
}

impl OnlyKey {
    fn recognise(&self, shown: &CertificateDer) -> Result<(), Error> {
        if **shown == *self.public_key { Ok(()) } else { Err(CertificateError::ApplicationVerificationFailure.into()) }
    }
}

/// rustls asks the same of both ends, through two traits.
macro_rules! checks_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("peers speak only TLS 1.3".to_owned()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.public_key, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for OnlyKey {
    checks_signatures!();

    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.recognise(shown).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for OnlyKey {
    checks_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.recognise(shown).map(|()| ClientCertVerified::assertion())
    }
}
