//! Gets a JSON document over HTTPS. It follows no redirect.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use hyper::Uri;
use moorline_admin_client::{Authorization, Client, Dial, Method, Socket, tls};
use moorline_model::text;
use moorline_net::names_loopback;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use crate::limits::{KEYS_TIMEOUT, MAX_KEYS_BYTES};

/// Where Kubernetes gives a pod its own token, and the API server's CA.
const POD_CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Whoever could change the keys on their way could log in as anyone.
pub(crate) fn check_url(url: &str) -> Result<Uri, String> {
    let is_safe = |uri: &Uri| match (uri.scheme_str(), uri.host()) {
        (Some("https"), Some(_)) => true,
        (Some("http"), Some(host)) => names_loopback(host),
        _ => false,
    };
    url.parse().ok().filter(is_safe).ok_or_else(|| format!("{url:?} is not an https:// URL, nor http:// on loopback"))
}

pub(super) async fn get<T: DeserializeOwned>(
    url: &str,
    ca_file: Option<&Path>,
    token: Option<String>,
) -> anyhow::Result<T> {
    let uri = check_url(url).map_err(|why| anyhow!(why))?;
    let tls = (uri.scheme_str() == Some("https")).then(|| trusting(ca_file)).transpose()?;
    let path = uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
    let client = Client::new(Site { uri, tls }, token.map(Authorization::Bearer), MAX_KEYS_BYTES);
    client.call(Method::GET, &path, Vec::new(), KEYS_TIMEOUT).await.with_context(|| format!("cannot get {url}"))
}

/// The API server of the cluster that this pod runs in.
pub(super) struct ApiServer {
    origin: String,
}

impl ApiServer {
    pub fn of_pod() -> anyhow::Result<Self> {
        let variable = |name| std::env::var(name).with_context(|| format!("this is no pod, as {name} is not set"));
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Ok(Self { origin: format!("https://{host}:{port}") })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let folder = Path::new(POD_CREDENTIALS);
        let token = text::read(&folder.join("token")).context("cannot read the pod's own token")?;
        get(&format!("{}{path}", self.origin), Some(&folder.join("ca.crt")), Some(token.trim().to_owned())).await
    }
}

/// The image has no authorities of its own, so the default is Mozilla's list.
fn trusting(ca_file: Option<&Path>) -> anyhow::Result<Arc<ClientConfig>> {
    let roots = match ca_file {
        Some(file) => {
            tls::authorities(text::read(file).with_context(|| format!("cannot read {}", file.display()))?.as_bytes())?
        }
        None => RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() },
    };
    let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

struct Site {
    uri: Uri,
    tls: Option<Arc<ClientConfig>>,
}

impl Dial for Site {
    fn authority(&self) -> String {
        self.uri.authority().map(ToString::to_string).unwrap_or_default()
    }

    async fn dial(&self) -> anyhow::Result<Box<dyn Socket>> {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.uri.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let socket = TcpStream::connect((host, port)).await?;
        match &self.tls {
            Some(config) => tls::connect(config.clone(), ServerName::try_from(host.to_owned())?, socket).await,
            None => Ok(Box::new(socket)),
        }
    }
}
