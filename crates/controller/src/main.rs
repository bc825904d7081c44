//! `efs-csi-controller`: the CSI controller service, and the provisioner that can stand in for
//! its sidecar. Both call [`volumes::Volumes`].

mod grpc;
mod provisioner;
mod settings;
mod users;
mod volumes;

use std::process::ExitCode;
use std::sync::Arc;

use csi_proto::csi::controller_server::ControllerServer;
use efs_aws::Efs;
use efs_core::plan::TagPolicy;
use efs_runtime::config::{self, Loaded};
use efs_runtime::identity::Identity;
use efs_runtime::kubernetes::{Kubernetes, describe};
use efs_runtime::process::{self, Process};
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use crate::grpc::ControllerService;
use crate::settings::Settings;
use crate::users::VolumeUsers;
use crate::volumes::Volumes;

fn main() -> ExitCode {
    let Loaded { settings, warnings } = config::load::<Settings>();
    process::run(&settings.common, &warnings, async |process| run(&settings, process).await)
}

async fn run(settings: &Settings, process: Process) -> anyhow::Result<()> {
    anyhow::ensure!(
        settings.builtin_provisioner || !settings.election.leader_election,
        "--leader-election guards the built-in provisioner; add --builtin-provisioner or remove it"
    );
    let kubernetes =
        if settings.builtin_provisioner { Some(Kubernetes::connect().await?) } else { None };
    let cluster_id = match (&settings.cluster_id, &kubernetes) {
        (None, Some(kubernetes)) => discover_cluster_id(kubernetes).await,
        (given, _) => given.clone(),
    };
    let users = Arc::new(VolumeUsers::default());
    let volumes = Arc::new(Volumes::new(
        Arc::new(Efs::from_environment().await?),
        TagPolicy { cluster_id, extra: settings.tags.clone() },
        users.clone(),
        *settings.settle_time,
    ));

    let listener = settings.common.endpoint.listen().await?;
    if listener.follows_a_crash() {
        volumes.expect_stragglers();
    }
    let creates = TaskTracker::new();
    let service = ControllerService { volumes: volumes.clone(), creates: creates.clone() };
    let routes = Routes::new(Identity { has_topology: true }.into_server())
        .add_service(ControllerServer::new(service));
    tracing::info!(endpoint = %settings.common.endpoint, "serving");
    process.health.set_ready();

    let serving = async {
        let drained = async {
            creates.close();
            creates.wait().await;
        };
        Ok(listener.serve(routes, &process.stop, drained).await?)
    };
    let provisioning = async {
        match kubernetes {
            Some(it) => provisioner::run(it, volumes, users, settings, &process.stop).await,
            None => Ok(()),
        }
    };
    tokio::try_join!(serving, provisioning).map(drop)
}

/// Nothing depends on our tags, so a failure here costs only that tag.
async fn discover_cluster_id(kubernetes: &Kubernetes) -> Option<String> {
    match Api::<Namespace>::all(kubernetes.client.clone()).get("kube-system").await {
        Ok(namespace) => namespace.metadata.uid,
        Err(error) => {
            let error = describe(&error);
            tracing::warn!(error, "access points will not name their cluster; set --cluster-id");
            None
        }
    }
}
