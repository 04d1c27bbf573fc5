use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use moorline_server::Config;

/// An AMQP 1.0 broker whose topology is Kubernetes resources.
#[derive(Parser)]
#[command(name = "moorline", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a broker
    Serve(Serve),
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

    /// While there is no ClientProfile, let anyone in with every right, even beyond loopback
    #[arg(long)]
    pub allow_anyone: bool,

    /// While there is no ClientProfile, let no one in, even on loopback
    #[arg(long, conflicts_with = "allow_anyone")]
    pub require_profile: bool,

    /// A file with the admin API's bearer token. Without one, the API is open on loopback and off elsewhere
    #[arg(long, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,

    /// The namespace of manifests and logins that name none
    #[arg(long, default_value_t = Config::default().namespace)]
    pub namespace: String,

    /// This broker's name, in its status and as its AMQP container id
    #[arg(long, value_name = "NAME", default_value_t = Config::default().node_name)]
    pub node_name: String,

    /// In a pod: write message and consumer counts to the resources' status
    #[arg(long)]
    pub report_status: bool,
}
