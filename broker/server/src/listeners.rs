//! A broker's ports: binds them, decides whether the broker is open, and serves them.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use moorline_admin::{Readiness, Tokens, serve_admin, serve_websocket};
use moorline_core::{Broker, watch_pressure};
use moorline_net::{HandshakeLimiter, Port, Security, Tls};
use moorline_node::record_history;
use tokio::task::JoinSet;

use crate::config::{Admission, Config};
use crate::error::ServerError;
use crate::front_ends::serve_client;

/// Where the broker listens, with any port 0 filled in.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Addresses {
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    pub websocket: Option<SocketAddr>,
    pub amqps: Option<SocketAddr>,
    pub https: Option<SocketAddr>,
    pub wss: Option<SocketAddr>,
}

pub(crate) struct Listeners {
    addresses: Addresses,
    admission: Admission,
    /// Served once clients are admitted.
    amqp: Vec<Port>,
    tokens: Arc<Tokens>,
    data_dir: PathBuf,
    readiness: Arc<Readiness>,
    tasks: JoinSet<()>,
}

impl Listeners {
    /// Takes the ports. Probes are answered from now on.
    pub async fn bind(config: &Config) -> Result<Self, ServerError> {
        let tls = config.tls.as_ref().map(Tls::load).transpose().map_err(ServerError::Config)?;
        let (readiness, mut tasks) =
            (Arc::new(Readiness::new(config.max_labelled_queues, tls.clone())), JoinSet::new());
        tls.iter().for_each(|tls| drop(tasks.spawn(tls.clone().follow())));
        let (plain, secure) =
            (if config.require_tls { Security::Lacking } else { Security::Plain }, tls.map(Security::Tls));

        // Probes have a handshake limiter of their own, so that a crowd of clients does not get the pod restarted.
        let limiter = |quarters| {
            HandshakeLimiter::new(
                config.budgets.handshake_bytes / 4 * quarters,
                config.budgets.handshake_sockets / 4 * quarters,
            )
        };
        let (clients, probes) = (limiter(3), limiter(1));
        let (amqp, http) =
            (Port::bind(&config.amqp, &clients, &plain).await?, Port::bind(&config.http, &probes, &plain).await?);
        let websocket = bind_if_given(&config.websocket, &clients, Some(&plain)).await?;
        let amqps = bind_if_given(&config.amqps, &clients, secure.as_ref()).await?;
        let https = bind_if_given(&config.https, &probes, secure.as_ref()).await?;
        let wss = bind_if_given(&config.wss, &clients, secure.as_ref()).await?;
        let address = |port: &Option<Port>| port.as_ref().map(|port| port.address);
        let addresses = Addresses {
            amqp: amqp.address,
            http: http.address,
            websocket: address(&websocket),
            amqps: address(&amqps),
            https: address(&https),
            wss: address(&wss),
        };

        let tokens = Arc::new(Tokens::new(
            config.admin_token.as_deref(),
            config.metrics_token.as_deref(),
            config.backup_token.as_deref(),
        ));
        for (admin, websocket) in [(Some(http), websocket), (https, wss)] {
            if let Some(port) = admin {
                tasks.spawn(serve_admin(port, readiness.clone(), tokens.clone(), websocket.is_none()));
            }
            if let Some(port) = websocket {
                tasks.spawn(serve_websocket(port, readiness.clone()));
            }
        }
        let (amqp, data_dir) = ([amqp].into_iter().chain(amqps).collect(), config.data_dir.clone());
        Ok(Self { addresses, admission: config.admission, amqp, tokens, data_dir, readiness, tasks })
    }

    /// Lets clients in, and turns ready. With `wants_logins` the broker is closed even if it has no ClientProfile.
    pub fn admit(&mut self, broker: &Arc<Broker>, wants_logins: bool) -> Result<Addresses, ServerError> {
        let Addresses { amqp, http, websocket, amqps, https, wss } = self.addresses;
        let mut for_clients = [Some(amqp), websocket.or(Some(http)), amqps, wss.or(https)].into_iter().flatten();
        let has_profiles = broker.node.table.read().has_profiles();
        match (self.admission, for_clients.find(|address| !address.ip().is_loopback())) {
            (Admission::Anyone, _) if has_profiles => {
                tracing::warn!("there is a ClientProfile, so clients have to log in")
            }
            _ if has_profiles => {}
            _ if wants_logins => tracing::warn!("every ClientProfile was refused, so no one can log in"),
            (Admission::NoOne, _) => tracing::info!("there is no ClientProfile yet, so no one can log in"),
            (Admission::AnyoneOnLoopback, Some(address)) => return Err(ServerError::Unguarded(address)),
            (Admission::AnyoneOnLoopback | Admission::Anyone, _) => {
                tracing::warn!("there is no ClientProfile, so anyone who can connect gets in, with every right");
                broker.node.table.write().open(&broker.settings.namespace);
            }
        }
        self.tokens.keep_in(&self.data_dir);
        self.tasks.spawn(broker.memory.clone().watch());
        self.tasks.spawn(watch_pressure(broker.clone()));
        self.tasks.spawn(record_history(broker.node.clone()));
        self.readiness.serve(broker.clone());
        for port in self.amqp.drain(..) {
            let broker = broker.clone();
            self.tasks.spawn(port.serve(move |socket, arrival| serve_client(broker, socket, arrival)));
        }
        Ok(self.addresses)
    }

    /// Takes no more connections. Those that are open go on.
    pub fn stop(&mut self) {
        self.readiness.stop();
        self.tasks.abort_all();
    }
}

async fn bind_if_given(
    address: &Option<String>,
    limiter: &Arc<HandshakeLimiter>,
    security: Option<&Security>,
) -> Result<Option<Port>, ServerError> {
    let Some((address, security)) = address.as_ref().zip(security) else { return Ok(None) };
    Port::bind(address, limiter, security).await.map(Some).map_err(Into::into)
}

/// Each as `NAME=HOST:PORT`, by the name of its flag.
impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { amqp, http, websocket, amqps, https, wss } = self;
        write!(f, "amqp={amqp} http={http}")?;
        [("websocket", websocket), ("amqps", amqps), ("https", https), ("wss", wss)]
            .into_iter()
            .try_for_each(|(name, address)| address.map_or(Ok(()), |address| write!(f, " {name}={address}")))
    }
}
