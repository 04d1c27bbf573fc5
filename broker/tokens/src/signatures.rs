//! Has `jsonwebtoken` check signatures with `ring`, which TLS uses too, so that the broker has one cryptography library.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::signature::{Error, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind};
use ring::hmac;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: |&algorithm, key| match key.family() == algorithm.family() {
        true => Ok(Box::new(RingVerifier { algorithm, key: key.clone() })),
        false => Err(ErrorKind::InvalidKeyFormat.into()),
    },
    key_utils: KeyUtils::new_unimplemented(),
};

pub(crate) fn install() {
    // It fails only if it is installed already.
    let _ = PROVIDER.install_default();
}

struct RingVerifier {
    algorithm: Algorithm,
    key: DecodingKey,
}

impl JwtVerifier for RingVerifier {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl Verifier<Vec<u8>> for RingVerifier {
    fn verify(&self, message: &[u8], signed: &Vec<u8>) -> Result<(), Error> {
        let verdict = match self.key.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                let parameters = match self.algorithm {
                    Algorithm::RS256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::RS384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::RS512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::PS256 => &signature::RSA_PSS_2048_8192_SHA256,
                    Algorithm::PS384 => &signature::RSA_PSS_2048_8192_SHA384,
                    Algorithm::PS512 => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return Err(Error::new()),
                };
                // Some issuers write the modulus with a sign byte, which ring refuses.
                RsaPublicKeyComponents { n: n.strip_prefix(&[0]).unwrap_or(n), e }.verify(parameters, message, signed)
            }
            DecodingKeyKind::SecretOrDer(key) => {
                let mac = |algorithm| hmac::verify(&hmac::Key::new(algorithm, key), message, signed);
                let curve = |algorithm| UnparsedPublicKey::new(algorithm, key).verify(message, signed);
                match self.algorithm {
                    Algorithm::HS256 => mac(hmac::HMAC_SHA256),
                    Algorithm::HS384 => mac(hmac::HMAC_SHA384),
                    Algorithm::HS512 => mac(hmac::HMAC_SHA512),
                    Algorithm::ES256 => curve(&signature::ECDSA_P256_SHA256_FIXED),
                    Algorithm::ES384 => curve(&signature::ECDSA_P384_SHA384_FIXED),
                    Algorithm::EdDSA => curve(&signature::ED25519),
                    _ => return Err(Error::new()),
                }
            }
        };
        verdict.map_err(|_| Error::new())
    }
}
