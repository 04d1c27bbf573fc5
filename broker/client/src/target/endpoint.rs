//! One port of a broker, and the way to it.

use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use moorline_admin_client::{Dial, Socket, tls};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Exit;
use crate::limits::CONNECT_TIMEOUT;

pub(crate) struct Endpoint {
    /// Which broker this is, in words.
    pub place: String,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    pub(super) port: u16,
    pub(super) tls: Option<Arc<ClientConfig>>,
    /// The pods to forward to, best first. Without them, the host is dialled.
    pub(super) pods: Option<(Api<Pod>, Vec<String>)>,
    /// What to try if it is out of reach.
    pub(super) advice: &'static str,
}

impl Dial for Endpoint {
    fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    async fn dial(&self) -> anyhow::Result<Box<dyn Socket>> {
        let mut outcome = Err(anyhow::anyhow!("none of its pods is running"));
        let ways: Vec<_> = match &self.pods {
            Some((api, names)) => names.iter().map(|name| Some((api, name.as_str()))).collect(),
            None => vec![None],
        };
        for pod in ways {
            let late = |_| Err(anyhow::anyhow!("it has not answered in {CONNECT_TIMEOUT:?}"));
            outcome = timeout(CONNECT_TIMEOUT, self.dial_once(pod)).await.unwrap_or_else(late);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map_err(|error| {
            let exit = if Exit::of(&error) == Exit::Denied { Exit::Denied } else { Exit::Unavailable };
            exit.because(format!("cannot reach {}: {error:#}{}", self.place, self.advice))
        })
    }
}

impl Endpoint {
    async fn dial_once(&self, pod: Option<(&Api<Pod>, &str)>) -> anyhow::Result<Box<dyn Socket>> {
        let socket: Box<dyn Socket> = match pod {
            Some((api, name)) => {
                let forwarded = api.portforward(name, &[self.port]).await.map_err(super::kubernetes::failed);
                let mut forwarder = forwarded.with_context(|| format!("no port-forward to the pod {name}"))?;
                Box::new(forwarder.take_stream(self.port).expect("this port was asked for"))
            }
            None => {
                let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
                socket.set_nodelay(true)?;
                Box::new(socket)
            }
        };
        let Some(config) = &self.tls else { return Ok(socket) };
        let name = ServerName::try_from(self.host.clone())?;
        tls::connect(config.clone(), name, socket).await
    }
}
