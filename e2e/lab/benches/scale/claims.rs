//! Claims, from their creation until Kubernetes calls them Bound.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use efs_lab::objects::{DRIVER, With, claim, class};
use efs_lab::{FILE_SYSTEM, Lab, Tier};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::PostParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::Outcome;
use crate::contestant::{Contestant, Part, account_of, prepare_aws};

const SUBMITTED_AT_ONCE: usize = 20;
const LIMIT: Duration = Duration::from_hours(1);

pub async fn bind(contestant: &Contestant, count: u32, beside: u32) -> Result<Outcome> {
    let lab = Lab::start(Tier::StockControlPlane, &|_| {})?;
    prepare_aws(&lab, beside, None)?;
    let complete = json!({"parameters": {"provisioningMode": "efs-ap", "directoryPerms": "700"}});
    let zone = "topology.kubernetes.io/zone";
    // The sidecar provisions nothing until some node has the driver.
    lab.apply_all(&[
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": {zone: "us-east-1a"}}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "a"}, "spec": {"drivers": [{"name": DRIVER, "nodeID": "a", "topologyKeys": [zone]}]}}),
        class("efs", FILE_SYSTEM).with(complete.clone()),
        class("other", &lab.add_file_system(None)?).with(complete),
    ])?;
    let running = contestant.start(&lab, Part::Provisioner)?;
    // On another file system: this shows that it leads, and warms no cache that the work could use.
    lab.apply(&claim("first", "other")).and_then(|()| lab.bound_volume("first"))?;

    lab.network()?.enter()?;
    let kubeconfig = Kubeconfig::read_from(lab.directory().join("admin.kubeconfig"))?;
    let client = Client::try_from(
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?,
    )?;
    let (claims, began) =
        (Api::<PersistentVolumeClaim>::default_namespaced(client.clone()), Instant::now());
    let create = async |number| {
        let _: () = drop(
            claims
                .create(
                    &PostParams::default(),
                    &serde_json::from_value(claim(&format!("c{number}"), "efs"))?,
                )
                .await?,
        );
        anyhow::Ok(())
    };
    let is_bound = |it: &PersistentVolumeClaim| {
        it.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Bound"))
    };
    let work = async {
        tokio::try_join!(
            stream::iter(0..count)
                .map(create)
                .buffer_unordered(SUBMITTED_AT_ONCE)
                .try_collect::<()>(),
            when_all(Api::all(client), count + 1, |_: &PersistentVolume| true),
            when_all(claims.clone(), count + 1, is_bound),
        )
    };
    let ((), written, bound) =
        tokio::time::timeout(LIMIT, Box::pin(work)).await.context("the claims did not bind")??;
    let remarks =
        format!("the last PV was written at {:.2?}; {}", written - began, account_of(&lab)?);
    Ok(Outcome { time: bound - began, mebibytes: running.peak_mebibytes()?, remarks })
}

async fn when_all<K>(api: Api<K>, count: u32, holds: impl Fn(&K) -> bool) -> Result<Instant>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (mut changes, mut seen) = (
        pin!(watcher(api, watcher::Config::default()).default_backoff().applied_objects()),
        HashSet::new(),
    );
    while seen.len() < count as usize {
        seen.extend(
            changes
                .next()
                .await
                .context("the watch ended")?
                .ok()
                .filter(&holds)
                .map(|it| it.name_any()),
        );
    }
    Ok(Instant::now())
}
