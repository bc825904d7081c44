//! The start and the end of a process: logging, probes and signals.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::endpoint::Endpoint;
use crate::health::Health;

/// Under the 30 s that Kubernetes allows a pod by default.
const DRAIN_LIMIT: Duration = Duration::from_secs(25);

#[derive(Debug, Clone, Args)]
pub struct CommonSettings {
    /// Where to serve CSI: `unix://PATH` or `tcp://HOST:PORT`
    #[arg(long, default_value = "unix://tmp/csi.sock")]
    pub endpoint: Endpoint,
    /// Port for /healthz and /readyz; none is opened by default
    #[arg(long, value_name = "PORT")]
    pub health_port: Option<u16>,
    /// Verbosity: 0 for warnings, 1 to 3 for information, 4 and up for debugging
    #[arg(long, default_value_t = 2, value_name = "LEVEL")]
    pub v: u8,
    /// Format of log lines
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// What a running program shares with its parts.
#[derive(Clone)]
pub struct Process {
    /// Cancelled by SIGTERM or SIGINT: finish what is under way, and take nothing new.
    pub stop: CancellationToken,
    pub health: Health,
}

/// Runs a program to its end, or until it has had a fair time to stop.
pub fn run<E: Display>(
    settings: &CommonSettings,
    warnings: &[String],
    program: impl AsyncFnOnce(Process) -> Result<(), E>,
) -> ExitCode {
    start_logging(settings);
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    // The work is waiting on sockets; a thread for each core of a large node would only cost memory.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let outcome = runtime.map_err(|error| error.to_string()).and_then(|runtime| {
        let outcome = runtime.block_on(supervise(settings, program));
        // A thread may be stuck in a dead mount.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn supervise<E: Display>(
    settings: &CommonSettings,
    program: impl AsyncFnOnce(Process) -> Result<(), E>,
) -> Result<(), String> {
    let process = Process { stop: CancellationToken::new(), health: Health::default() };
    stop_on_signals(&process.stop).map_err(|error| format!("cannot handle signals: {error}"))?;
    if let Some(port) = settings.health_port {
        let serving = process.health.serve(port).await;
        serving.map_err(|error| format!("cannot listen on --health-port={port}: {error}"))?;
    }
    let overdue = async {
        process.stop.cancelled().await;
        tracing::info!("stopping");
        tokio::time::sleep(DRAIN_LIMIT).await;
    };
    tokio::select! {
        outcome = program(process.clone()) => outcome.map_err(|error| format!("{error:#}")),
        () = overdue => Err("work was still under way; the next process will resume it".into()),
    }
}

fn stop_on_signals(stop: &CancellationToken) -> io::Result<()> {
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(())
}

fn start_logging(settings: &CommonSettings) {
    let ours = match settings.v {
        0 => Level::WARN,
        1..=3 => Level::INFO,
        _ => Level::DEBUG,
    };
    // Libraries stay at warnings: below that they print requests, which hold secrets.
    let filter = Targets::new().with_default(Level::WARN).with_target("efs_", ours);
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(false);
    let layer = match settings.log_format {
        LogFormat::Text => layer.with_target(false).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer.with_filter(filter)).init();
}
