use std::path::PathBuf;

/// Who gets in while there is no ClientProfile. Once there has been one, only profiles do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Admission {
    /// Anyone, and the broker refuses to listen beyond loopback.
    #[default]
    AnyoneOnLoopback,
    Anyone,
    NoOne,
}

/// Addresses are `HOST:PORT`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    pub data_dir: PathBuf,
    pub amqp: String,
    pub http: String,
    /// Without it, WebSocket is served on the HTTP address.
    pub websocket: Option<String>,
    /// The namespace of a login that names none.
    pub namespace: String,
    pub node_name: String,
    pub admission: Admission,
    /// Without it, the admin API is open on loopback and off elsewhere.
    pub admin_token: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "moorline-data".into(),
            amqp: "127.0.0.1:5672".to_owned(),
            http: "127.0.0.1:8672".to_owned(),
            websocket: None,
            namespace: moorline_model::DEFAULT_NAMESPACE.to_owned(),
            node_name: "moorline-0".to_owned(),
            admission: Admission::default(),
            admin_token: None,
        }
    }
}
