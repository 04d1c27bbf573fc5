use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use moorline_model::{IssuerSettings, OidcRule};
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::{Fault, Keys, Token, Unverified};

const NOW_MS: u64 = 1_000_000;

fn settings() -> IssuerSettings {
    serde_json::from_value(json!({"name": "corp", "issuer": "https://corp.test", "audience": "broker"})).unwrap()
}

fn key_pair(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

fn keys() -> Keys {
    let jwk = |seed: u8| {
        let x = URL_SAFE_NO_PAD.encode(key_pair(seed).public_key());
        json!({"kty": "OKP", "crv": "Ed25519", "kid": format!("k{seed}"), "x": x})
    };
    let secret = json!({"kty": "oct", "k": URL_SAFE_NO_PAD.encode([9; 32])});
    Keys::new(settings().issuer, &json!({"keys": [jwk(1), {"kty": "new"}, jwk(2), secret]})).unwrap()
}

/// `changes` replace the claims of a good token, and a null removes one.
fn text(header: Value, changes: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let mut claims = json!({"iss": "https://corp.test", "aud": "broker", "exp": 1001, "sub": "app"});
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(sign(signed.as_bytes())))
}

fn signed(seed: u8, key_id: Option<&str>, changes: Value) -> String {
    text(json!({"alg": "EdDSA", "kid": key_id}), changes, |message| key_pair(seed).sign(message).as_ref().to_vec())
}

fn verify(settings: &IssuerSettings, text: &str) -> Result<Token, Fault> {
    keys().verify(settings, &Unverified::parse(text)?, NOW_MS)
}

fn with_claims(changes: Value) -> Result<Token, Fault> {
    verify(&settings(), &signed(1, Some("k1"), changes))
}

#[test]
fn a_token_needs_its_issuer_the_audience_and_a_time_of_expiry() {
    assert_eq!(with_claims(json!({"aud": ["other", "broker"], "nbf": 1060})).unwrap().expires_unix_ms, 1_001_000);
    for (changes, fault) in [
        (json!({"iss": "https://corp.test/"}), Fault::Issuer),
        (json!({"iss": null}), Fault::Issuer),
        (json!({"aud": "other"}), Fault::Audience),
        (json!({"aud": []}), Fault::Audience),
        (json!({"aud": null}), Fault::Audience),
        (json!({"exp": null}), Fault::NoExpiry),
        (json!({"exp": "never"}), Fault::NoExpiry),
        (json!({"exp": 1000}), Fault::Expired),
        (json!({"nbf": 1061}), Fault::Early),
        (json!({"nbf": "soon"}), Fault::Malformed),
        (json!({"padding": "x".repeat(20_000)}), Fault::Malformed),
    ] {
        assert_eq!(with_claims(changes.clone()).err(), Some(fault), "{changes:.80}");
    }
}

#[test]
fn a_token_is_checked_with_the_key_that_it_names_or_else_with_each() {
    let outcome = |seed, key_id| verify(&settings(), &signed(seed, key_id, json!({}))).err();
    assert_eq!([outcome(2, Some("k2")), outcome(2, None)], [None, None]);
    assert_eq!([outcome(2, Some("k1")), outcome(3, None), outcome(3, Some("k3"))], [Some(Fault::Signature); 3]);
}

#[test]
fn a_shared_secret_signs_only_where_it_is_asked_for_and_a_public_key_is_never_one() {
    let with_secret = |secret: &[u8], key_id: Option<&str>| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        text(json!({"alg": "HS256", "kid": key_id}), json!({}), |message| hmac::sign(&key, message).as_ref().to_vec())
    };
    let shared = IssuerSettings { algorithms: vec!["HS256".into()], ..settings() };
    assert_eq!(verify(&settings(), &with_secret(&[9; 32], None)).err(), Some(Fault::Algorithm));
    assert_eq!(verify(&shared, &with_secret(&[9; 32], None)).err(), None);
    assert_eq!(verify(&shared, &signed(1, None, json!({}))).err(), Some(Fault::Algorithm));
    let confused = with_secret(key_pair(1).public_key().as_ref(), Some("k1"));
    assert_eq!(verify(&shared, &confused).err(), Some(Fault::Signature));
    let unsigned = text(json!({"alg": "none"}), json!({}), |_| Vec::new());
    assert_eq!(verify(&settings(), &unsigned).err(), Some(Fault::Malformed));
}

#[test]
fn a_rule_takes_a_token_that_has_all_its_claims() {
    let claims = json!({
        "groups": ["a", "b"], "scope": "read write", "name": "x y", "verified": true,
        "realm": {"roles": ["r"]}, "https://corp.test/team": "t", "kubernetes.io": {"namespace": "n"},
    });
    let token = with_claims(claims).unwrap();
    let takes = |issuer: &str, claims: Value| {
        token.satisfies(&OidcRule { issuer: issuer.into(), claims: serde_json::from_value(claims).unwrap() })
    };
    let all = json!({
        "sub": "app", "groups": "b", "scope": "write", "verified": "true",
        "realm.roles": "r", "https://corp.test/team": "t", "kubernetes.io.namespace": "n",
    });
    assert_eq!([takes("corp", all.clone()), takes("other", all)], [true, false]);
    for claims in [json!({}), json!({"sub": "app", "groups": "c"}), json!({"name": "x"}), json!({"realm": "r"})] {
        assert!(!takes("corp", claims.clone()), "{claims}");
    }
}

#[test]
fn only_a_cluster_names_service_accounts() {
    let text = signed(1, None, json!({"sub": "system:serviceaccount:shop:till"}));
    assert_eq!(verify(&settings(), &text).unwrap().service_account(), None);
    let cluster = IssuerSettings { service_accounts: true, ..settings() };
    assert_eq!(verify(&cluster, &text).unwrap().service_account(), Some(("shop", "till")));
}
