//! `efs-csi-node`: the CSI node service, which registers itself with kubelet.

mod grpc;
mod placement;
mod registration;
mod settings;
mod shares;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use csi_proto::csi::node_server::NodeServer;
use efs_core::mount::NodeFacts;
use efs_host::HostMounter;
use efs_runtime::config::{self, Loaded};
use efs_runtime::identity::Identity;
use efs_runtime::process::{self, Process};
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::grpc::NodeService;
use crate::placement::Placement;
use crate::settings::Settings;
use crate::shares::SharedMounts;

fn main() -> ExitCode {
    let Loaded { settings, warnings } = config::load::<Settings>();
    process::run(&settings.common, &warnings, async |process| run(&settings, process).await)
}

async fn run(settings: &Settings, process: Process) -> anyhow::Result<()> {
    let Placement { node_id, zone } = Placement::discover(settings).await?;
    let shares = SharedMounts::open(Arc::new(HostMounter), &settings.state_dir).await;
    let shares = shares.with_context(|| format!("--state-dir={}", settings.state_dir.display()))?;
    let shares = Arc::new(shares);
    tokio::spawn(shares.clone().sweep());

    let listener = settings.common.endpoint.listen().await?;
    let operations = TaskTracker::new();
    let identity = Identity { has_topology: zone.is_some() };
    let memory_limit = std::env::var("CSI_NODE_MEMORY_LIMIT").ok().and_then(|it| it.parse().ok());
    let facts = NodeFacts { zone, memory_limit };
    let service = NodeService { node_id, facts, shares, operations: operations.clone() };
    let routes = Routes::new(identity.into_server()).add_service(NodeServer::new(service));
    tracing::info!(endpoint = %settings.common.endpoint, "serving");

    let serving = async {
        let drained = async {
            operations.close();
            operations.wait().await;
        };
        Ok(listener.serve(routes, &process.stop, drained).await?)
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
