//! Issues, renews and inspects a Broker's certificates. It does no I/O, and is told the time.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, ensure};
use moorline_admin_client::tls;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use ring::rand::SystemRandom;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;
use x509_parser::time::ASN1Time;

use crate::bounds::{AUTHORITY_LIFETIME_SECONDS, CERTIFICATE_LIFETIME_SECONDS, CLOCK_SKEW_SECONDS};
use crate::names::Name;

/// Both as PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

pub struct CertificateInfo {
    pub fingerprint: String,
    not_before: i64,
    pub not_after: i64,
    hosts: BTreeSet<String>,
}

impl Pair {
    /// Fails if a broker could not serve with it. The error quotes nothing of the key.
    pub fn inspect(&self) -> anyhow::Result<CertificateInfo> {
        let chain = parse_chain(self.certificate.as_bytes()).context("tls.crt holds no PEM certificate")?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok().context("tls.key holds no PEM key")?;
        let matched = CertifiedKey::from_der(chain.clone(), key, &tls::provider());
        ensure!(matched.is_ok(), "tls.key is not the key of tls.crt, or is of a kind that is not supported");
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).ok().context("tls.crt is malformed")?;
        let alternatives = leaf.subject_alternative_name().ok().flatten();
        Ok(CertificateInfo {
            fingerprint: tls::fingerprint(&chain[0]),
            not_before: leaf.validity().not_before.timestamp(),
            not_after: leaf.validity().not_after.timestamp(),
            hosts: alternatives.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect(),
        })
    }
}

impl CertificateInfo {
    /// Renewing with a third of the lifetime left gives an absent operator weeks to return.
    fn is_fresh(&self, now: i64) -> bool {
        now < self.not_after - (self.not_after - self.not_before) / 3
    }
}

/// `None` unless there is at least one certificate.
pub fn parse_chain(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty())
}

fn host(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let version_4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(version_4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

/// `current` while it is fresh. A renewal keeps the key and the name, so clients that hold the old certificate go on
/// trusting the broker until that expires.
pub fn authority(current: Option<Pair>, broker: &Name, now: i64) -> anyhow::Result<Pair> {
    let key = match current.and_then(|pair| Some((pair.inspect().ok()?, KeyPair::from_pem(&pair.key).ok()?, pair))) {
        Some((info, _, pair)) if info.is_fresh(now) => return Ok(pair),
        Some((_, key, _)) => key,
        None => KeyPair::generate()?,
    };
    // Two authorities with one name, as in a bundle during a change, confuse some clients.
    let name = format!("Moorline CA {}", &tls::fingerprint(key.public_key_raw())[..16]);
    let mut params = parameters(&name, Vec::new(), now, AUTHORITY_LIFETIME_SECONDS)?;
    params.distinguished_name.push(DnType::OrganizationalUnitName, &broker.name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

/// `current`, which `authority` must have issued, while it is fresh and names these very hosts.
pub fn serving(current: Option<Pair>, authority: &Pair, hosts: &[String], now: i64) -> anyhow::Result<Pair> {
    let canonical = |host: &String| host.parse::<IpAddr>().map_or_else(|_| host.clone(), |ip| ip.to_string());
    let wanted: BTreeSet<_> = hosts.iter().map(canonical).collect();
    let serves = |pair: &Pair| pair.inspect().is_ok_and(|info| info.is_fresh(now) && info.hosts == wanted);
    if let Some(pair) = current.filter(serves) {
        return Ok(pair);
    }
    let mut params = parameters("Moorline", wanted.into_iter().collect(), now, CERTIFICATE_LIFETIME_SECONDS)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let issuer = Issuer::from_ca_cert_pem(&authority.certificate, KeyPair::from_pem(&authority.key)?)?;
    let key = KeyPair::generate()?;
    Ok(Pair { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}

fn parameters(name: &str, hosts: Vec<String>, now: i64, lifetime_seconds: i64) -> anyhow::Result<CertificateParams> {
    let time = |seconds| ASN1Time::from_timestamp(seconds).map(|time| time.to_datetime());
    let serial = ring::rand::generate::<[u8; 16]>(&SystemRandom::new()).expect("the system has randomness");
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(serial.expose().to_vec().into());
    (params.not_before, params.not_after) = (time(now - CLOCK_SKEW_SECONDS)?, time(now + lifetime_seconds)?);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;

    use super::*;

    const START: i64 = 1_800_000_000;
    const DAY: i64 = 86_400;

    fn hosts() -> Vec<String> {
        ["main.infra.svc", "*.main-headless.infra.svc", "10.0.0.1", "0:0::1"].map(String::from).into()
    }

    fn authority_at(current: Option<&Pair>, now: i64) -> Pair {
        authority(current.cloned(), &Name::new("infra", "main"), now).unwrap()
    }

    fn trusts(authority: &Pair, leaf: &Pair, host: &str, now: i64) -> bool {
        let first = |pair: &Pair| parse_chain(pair.certificate.as_bytes()).unwrap().remove(0);
        let mut roots = RootCertStore::empty();
        roots.add(first(authority)).unwrap();
        let provider = tls::provider();
        let client = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now as u64));
        client.verify_server_cert(&first(leaf), &[], &host.try_into().unwrap(), &[], now).is_ok()
    }

    #[test]
    fn a_client_trusts_the_certificate_for_its_hosts_alone() {
        let ca = authority_at(None, START);
        let leaf = serving(None, &ca, &hosts(), START).unwrap();
        for host in ["main.infra.svc", "main-4.main-headless.infra.svc", "10.0.0.1", "::1"] {
            assert!(trusts(&ca, &leaf, host, START), "{host}");
        }
        assert!(!trusts(&ca, &leaf, "other.infra.svc", START));
        assert!(!trusts(&authority_at(None, START), &leaf, "main.infra.svc", START));
    }

    #[test]
    fn a_certificate_is_kept_until_it_ages_or_its_hosts_change() {
        let ca = authority_at(None, START);
        let leaf = serving(None, &ca, &hosts(), START).unwrap();
        let again = |hosts: &[String], now| serving(Some(leaf.clone()), &ca, hosts, now).unwrap();
        assert!(again(&hosts(), START + 59 * DAY) == leaf);
        assert!(again(&hosts()[..1], START) != leaf);
        assert!(!trusts(&ca, &leaf, "main.infra.svc", START + 100 * DAY));
        assert!(trusts(&ca, &again(&hosts(), START + 61 * DAY), "main.infra.svc", START + 100 * DAY));
    }

    #[test]
    fn a_renewed_authority_needs_no_change_in_clients() {
        let old = authority_at(None, START);
        assert!(authority_at(Some(&old), START + 6 * 365 * DAY) == old);
        let later = START + 7 * 365 * DAY;
        let new = authority_at(Some(&old), later);
        assert_eq!(new.inspect().unwrap().not_after, later + AUTHORITY_LIFETIME_SECONDS);
        assert!(trusts(&old, &serving(None, &new, &hosts(), later).unwrap(), "main.infra.svc", later));
    }

    #[test]
    fn a_pair_that_cannot_serve_says_why() {
        let (one, other) = (authority_at(None, START), authority_at(None, START));
        let fault = |pair: Pair| pair.inspect().err().unwrap().to_string();
        assert!(fault(Pair { key: other.key, ..one.clone() }).contains("not the key of"));
        assert!(fault(Pair { key: "junk".into(), ..one.clone() }).contains("tls.key holds no"));
        assert!(fault(Pair { certificate: String::new(), ..one }).contains("tls.crt holds no"));
    }
}
