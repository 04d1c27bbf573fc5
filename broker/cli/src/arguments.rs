use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use moorline_admin_client::PodAddresses;
use moorline_admin_client::logs::LogFormat;
use moorline_crds::Size;
use moorline_model::IssuerSettings;
use moorline_model::metrics::{DEFAULT_LABELLED_QUEUES, MAX_LABELLED_QUEUES};
use moorline_server::Config;
use moorline_server::limits::MIN_MEMORY_BYTES;

/// An AMQP broker whose topology is Kubernetes resources.
#[derive(Parser)]
#[command(name = "moorline", version, after_help = moorline_client::EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a broker
    Serve(Box<Serve>),
    #[command(flatten)]
    Client(Box<moorline_client::Command>),
    /// Say what a stopped broker's data folder holds, and what in it is damaged. It changes nothing
    Inspect(crate::repair::Inspect),
    /// Save all that is intact in a damaged data folder, and say what is lost. The original files are kept
    Repair(crate::repair::Repair),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Serve {
    /// Manifests to serve and to follow as they change. With none, the stored topology is served as it is
    #[arg(value_name = "MANIFEST or FOLDER")]
    pub manifests: Vec<PathBuf>,

    /// Where messages and the topology are stored
    #[arg(long, value_name = "DIR", default_value_os_t = Config::default().data_dir)]
    pub data_dir: PathBuf,

    /// Where to listen for AMQP. Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value_t = Config::default().amqp)]
    pub amqp: String,

    /// Where to listen for probes, metrics and the admin API
    #[arg(long, value_name = "HOST:PORT", default_value_t = Config::default().http)]
    pub http: String,

    /// Where to listen for AMQP over WebSocket [default: the --http address]
    #[arg(long, value_name = "HOST:PORT")]
    pub websocket: Option<String>,

    #[command(flatten)]
    pub pod_addresses: PodAddresses,

    /// While there is no ClientProfile, let anyone in with every right, even beyond loopback
    #[arg(long)]
    pub allow_anyone: bool,

    /// While there is no ClientProfile, let no one in, even on loopback
    #[arg(long, conflicts_with = "allow_anyone")]
    pub require_profile: bool,

    /// A file with the admin API's bearer token. Without one, the API serves only loopback, and once clients have
    /// to log in it takes the token in DIR/admin-token
    #[arg(long, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,

    /// A file with the bearer token that reads the series of each queue in /metrics, and nothing else [default: the
    /// token in DIR/metrics-token]
    #[arg(long, value_name = "FILE", env = "MOORLINE_METRICS_TOKEN_FILE")]
    pub metrics_token_file: Option<PathBuf>,

    /// A file with a bearer token that can take a backup, without the password verifiers, and do nothing else
    #[arg(long, value_name = "FILE", env = "MOORLINE_BACKUP_TOKEN_FILE")]
    pub backup_token_file: Option<PathBuf>,

    /// An issuer whose tokens can log in, as YAML or JSON: '{name: corp, issuer: "https://login.example.com", audience:
    /// moorline}'. It may be repeated
    #[arg(long, value_name = "SETTINGS", value_parser = issuer)]
    pub oidc_issuer: Vec<IssuerSettings>,

    /// In a pod: let the cluster's ServiceAccounts log in with tokens for this audience
    #[arg(long, value_name = "AUDIENCE", env = "MOORLINE_SERVICE_ACCOUNT_AUDIENCE")]
    pub service_account_audience: Option<String>,

    /// The namespace of manifests and logins that name none
    #[arg(long, default_value_t = Config::default().namespace)]
    pub namespace: String,

    /// This broker's name, in its status and as its AMQP container id [default: moorline-N, with the node id]
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,

    /// In a pod: write message and consumer counts to the resources' status
    #[arg(long)]
    pub report_status: bool,

    /// Tell clients that this is RabbitMQ 4.3, for those that insist on it
    #[arg(long)]
    pub rabbitmq_compat: bool,

    /// The memory to size caches and budgets for, such as 512Mi [default: the cgroup's limit, or the machine's memory]
    #[arg(long, value_name = "SIZE", value_parser = memory_limit)]
    pub memory_limit: Option<u64>,

    /// How many queues get series of their own in /metrics
    #[arg(long, value_name = "N", env = "MOORLINE_MAX_LABELLED_QUEUES", default_value_t = DEFAULT_LABELLED_QUEUES)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_LABELLED_QUEUES)))]
    pub max_labelled_queues: u32,

    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", env = "MOORLINE_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub tls: Tls,

    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Args)]
#[command(next_help_heading = "TLS")]
pub struct Tls {
    /// The certificate and its chain, as PEM. The TLS files are read again when they change
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// The authorities whose client certificates can log in, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,

    /// Where to listen for AMQP over TLS
    #[arg(long, value_name = "HOST:PORT")]
    pub amqps: Option<String>,

    /// Where to serve over TLS what --http serves
    #[arg(long, value_name = "HOST:PORT")]
    pub https: Option<String>,

    /// Where to listen for AMQP over WebSocket over TLS [default: the --https address]
    #[arg(long, value_name = "HOST:PORT")]
    pub wss: Option<String>,

    /// Take no logins or admin requests without TLS. Probes and metrics stay
    #[arg(long)]
    pub require_tls: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// This node's place in --peers, counted from 0
    #[arg(long, value_name = "N", env = "MOORLINE_NODE_ID", requires = "peers")]
    pub node_id: Option<u32>,

    /// Where each node listens for the others, this one included
    #[arg(long, value_name = "HOST:PORT,...", env = "MOORLINE_PEERS", value_delimiter = ',', requires = "node_id")]
    pub peers: Vec<String>,

    /// Where to listen for the other nodes [default: this node's entry in --peers]
    #[arg(long, value_name = "HOST:PORT")]
    pub peer_listen: Option<String>,

    /// A file with the secret that authenticates and encrypts traffic between nodes. Needed beyond loopback
    #[arg(long, value_name = "FILE")]
    pub peer_secret_file: Option<PathBuf>,

    /// Keep the cluster version from rising beyond this, so that an upgrade can still be rolled back. It never lowers
    /// the version [default: the newest, or 1 with --report-status]
    #[arg(long, value_name = "N", env = "MOORLINE_MAX_CLUSTER_VERSION", value_parser = clap::value_parser!(u8).range(1..))]
    pub max_cluster_version: Option<u8>,
}

fn issuer(text: &str) -> Result<IssuerSettings, String> {
    let settings: IssuerSettings = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
    settings.check().map(|()| settings)
}

fn memory_limit(text: &str) -> Result<u64, String> {
    let bytes = Size::Quantity(text.to_owned()).bytes().map_err(|_| "write a size such as 512Mi or 2Gi")?;
    if bytes < MIN_MEMORY_BYTES {
        Err(format!("a broker needs at least {}Mi", MIN_MEMORY_BYTES >> 20))
    } else {
        Ok(bytes)
    }
}
