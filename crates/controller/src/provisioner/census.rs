//! Visits each class's file system now and then: to count its access points for the metric that
//! warns of the quota, and to have its archives expire.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use super::class::Class;
use super::failure::Failure;
use super::secrets::{self, Subject};
use super::{Context, file_systems};

const PERIOD: Duration = Duration::from_mins(5);

pub async fn run(context: Arc<Context>, counts: bool) {
    loop {
        let began = counts.then(Instant::now);
        for class in context.classes.state() {
            if let Err(failure) = visit(class.clone(), began, &context).await {
                tracing::debug!(class = class.name_any(), %failure, "cannot visit its file system");
            }
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// It fails for a class whose secret depends on the claim. Such a one waits for its next create.
async fn visit(
    class: Arc<StorageClass>,
    since: Option<Instant>,
    context: &Context,
) -> Result<(), Failure> {
    let made = file_systems::id_for(&class, context).await;
    let Class { driver_parameters, secrets: templates, .. } = Class::parse(class)?;
    let nobody = Subject { pv: "", namespace: "", claim: "", annotations: &BTreeMap::new() };
    let secret = templates.provisioner.map(|template| template.resolve(&nobody)).transpose()?;
    let secret = secrets::read(&context.client, secret.as_ref()).await?;
    Ok(context.volumes.attend(&driver_parameters, &secret, made, since).await?)
}
