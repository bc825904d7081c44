//! `efs-csi-node`: the CSI node service, which registers itself with kubelet.

mod efs_utils;
mod grpc;
mod registration;
mod settings;
mod shares;
mod taint;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use csi_proto::csi::node_server::NodeServer;
use efs_core::mount::NodeFacts;
use efs_host::HostMounter;
use efs_runtime::config::{self, Loaded};
use efs_runtime::identity::Identity;
use efs_runtime::kubernetes::{Kubernetes, host_name};
use efs_runtime::placement::{Placement, configured_region};
use efs_runtime::process::{self, Process};
use efs_runtime::telemetry::gauge;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::grpc::NodeService;

use crate::settings::Settings;
use crate::shares::SharedMounts;

fn main() -> ExitCode {
    let Loaded { settings, warnings } = config::load::<Settings>();
    process::run(&settings.common, &warnings, async |process| run(&settings, process).await)
}

async fn run(settings: &Settings, process: Process) -> anyhow::Result<()> {
    let (mount_limit, volume_limit) = (settings.mount_limit()?, settings.volume_limit()?);
    // First, and with no need of the API server: I/O on existing mounts waits for the watchdog.
    let configure = |region: Option<String>| {
        settings.efs_utils.configure(region.as_deref(), settings.common.telemetry.debug_logs)
    };
    if configure(configured_region())? {
        efs_utils::start_watchdog(&process);
    }
    let cluster = match &settings.node_name {
        Some(name) if Kubernetes::is_configured() => {
            Some((Kubernetes::connect().await?, name.clone()))
        }
        _ => None,
    };
    let placement = process.stop.run_until_cancelled(locate(settings, cluster.as_ref())).await;
    let Some(Placement { node_id, zone, zone_id, region }) = placement else { return Ok(()) };
    let zone = settings.zone.clone().or(zone);
    configure(configured_region().or(region))?;
    let shares = open_shares(settings, mount_limit).await?;

    let listener = settings.common.endpoint.listen().await?;
    let operations = TaskTracker::new();
    let identity = Identity { has_topology: zone.is_some(), health: process.health.clone() };
    let memory_limit = std::env::var("CSI_NODE_MEMORY_LIMIT").ok().and_then(|it| it.parse().ok());
    let facts = NodeFacts { zone, zone_id, memory_limit };
    let service =
        NodeService { node_id, volume_limit, facts, shares, operations: operations.clone() };
    let routes = Routes::new(identity.into_server()).add_service(NodeServer::new(service));
    tracing::info!(endpoint = %settings.common.endpoint, "serving");

    let lifts_taint =
        std::env::var_os("DISABLE_TAINT_WATCHER").is_none_or(|value| value.is_empty());
    if let Some((kubernetes, name)) = cluster.filter(|_| lifts_taint) {
        tokio::spawn(taint::keep_lifted(kubernetes, name));
    }

    let serving = async {
        let drained = async {
            operations.close();
            operations.wait().await;
        };
        Ok(listener.serve(routes, &process, drained).await?)
    };
    let registering = async {
        if let Some(kubelet_dir) = &settings.kubelet_dir {
            return registration::serve(kubelet_dir, &process).await;
        }
        process.health.set_ready();
        Ok(())
    };
    tokio::try_join!(serving, registering).map(drop)
}

/// Waits out an outage of the API server, since an exit would stop the proxies.
async fn locate(settings: &Settings, cluster: Option<&(Kubernetes, String)>) -> Placement {
    let Some((kubernetes, name)) = cluster else {
        return Placement {
            node_id: settings.node_name.clone().unwrap_or_else(host_name),
            ..Placement::default()
        };
    };
    loop {
        if let Ok(placement) = Placement::read(&kubernetes.client, name).await {
            return placement;
        }
    }
}

async fn open_shares(
    settings: &Settings,
    mount_limit: Option<u32>,
) -> anyhow::Result<Arc<SharedMounts>> {
    let force_after = settings.force_unmount_after_timeout.then_some(*settings.unmount_timeout);
    let mounter = HostMounter::new(mount_limit.map(|limit| limit as usize), force_after);
    let shares = SharedMounts::open(Arc::new(mounter), &settings.state_dir).await;
    let shares =
        Arc::new(shares.with_context(|| format!("--state-dir={}", settings.state_dir.display()))?);
    tokio::spawn(shares.clone().sweep());
    let (mounts, targets) = (shares.clone(), shares.clone());
    gauge("efs_csi_shared_mounts", "EFS mounts that pods share", move |report| {
        report(mounts.counts().0, &[]);
    });
    gauge("efs_csi_published_volumes", "Binds of those for pods", move |report| {
        report(targets.counts().1, &[]);
    });
    Ok(shares)
}
