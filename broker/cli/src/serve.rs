//! `moorline serve`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use moorline_server::{Addresses, Admission, Config, Server};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::arguments::Serve;
use crate::manifests::Manifests;

pub async fn serve(options: Serve) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut server = Server::open(config(&options)?).await?;

    // These run for as long as the broker does, unless they fail.
    let mut chores = JoinSet::new();
    if !options.manifests.is_empty() {
        chores.spawn(Manifests::apply(options.manifests, options.namespace, server.handle()).await?.follow());
    }
    if options.report_status {
        let broker = server.handle();
        chores.spawn(async move { match moorline_status::report(move || broker.live_reports()).await? {} });
    }
    announce(server.admit()?);

    tokio::select! {
        error = server.failed() => return Err(error.into()),
        Some(outcome) = chores.join_next() => return outcome?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(server.stop().await?)
}

fn config(options: &Serve) -> anyhow::Result<Config> {
    let mut config = Config::default();
    config.data_dir.clone_from(&options.data_dir);
    config.amqp.clone_from(&options.amqp);
    config.http.clone_from(&options.http);
    config.websocket.clone_from(&options.websocket);
    config.namespace.clone_from(&options.namespace);
    config.node_name.clone_from(&options.node_name);
    config.admin_token = options.admin_token_file.as_deref().map(read_token).transpose()?;
    config.admission = match (options.allow_anyone, options.require_profile) {
        (true, _) => Admission::Anyone,
        (_, true) => Admission::NoOne,
        _ => Admission::AnyoneOnLoopback,
    };
    Ok(config)
}

fn read_token(file: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("cannot read the admin token from {}", file.display()))?;
    ensure!(!text.trim().is_empty(), "the admin token file {} is empty", file.display());
    Ok(text.trim().to_owned())
}

/// The one line on standard output, for scripts that start a broker on free ports.
fn announce(Addresses { amqp, http, websocket, .. }: Addresses) {
    let websocket = websocket.map(|address| format!(" websocket={address}")).unwrap_or_default();
    // A broker whose output no one reads still serves.
    let _ = writeln!(std::io::stdout(), "moorline ready amqp={amqp} http={http}{websocket}");
}
