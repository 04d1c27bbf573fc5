use std::time::Duration;

/// How the server presents itself. Connections can share one.
#[derive(Clone, Debug)]
pub struct Config {
    pub container_id: String,
    pub offered_capabilities: Vec<String>,
    /// The properties of our open: symbol keys and string values.
    pub properties: Vec<(String, String)>,
    /// The SASL mechanisms to offer, the preferred one first.
    pub mechanisms: Vec<Mechanism>,
    /// A client that is silent for this long is closed. We announce half of it, as the specification advises.
    pub idle_timeout: Option<Duration>,
    /// How long a client has to log in and send its open.
    pub open_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            container_id: "moorline".to_owned(),
            offered_capabilities: Vec::new(),
            properties: Vec::new(),
            mechanisms: vec![Mechanism::Plain, Mechanism::Anonymous],
            idle_timeout: Some(Duration::from_secs(60)),
            open_timeout: Duration::from_secs(10),
        }
    }
}

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    External,
    ScramSha256,
    Plain,
    XOAuth2,
    Anonymous,
}

impl Mechanism {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::External => "EXTERNAL",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::Plain => "PLAIN",
            Self::XOAuth2 => "XOAUTH2",
            Self::Anonymous => "ANONYMOUS",
        }
    }
}
