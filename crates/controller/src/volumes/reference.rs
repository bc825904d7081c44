//! Reading a file system's id from a ConfigMap or a Secret, afresh for each create.

use efs_core::ids::FileSystemId;
use efs_core::reference::Reference;
use efs_runtime::kubernetes::{describe, status_of};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};

use super::VolumeError;

pub async fn follow(
    client: Option<&Client>,
    reference: &Reference,
) -> Result<FileSystemId, VolumeError> {
    let Reference { is_secret, namespace, name, key } = reference;
    let no_cluster =
        || reference.invalid("the controller has no access to Kubernetes; set fileSystemId");
    let client = client.ok_or_else(no_cluster)?.clone();
    let value = if *is_secret {
        let secret = Api::<Secret>::namespaced(client, namespace).get(name).await;
        secret.map(|it| Some(String::from_utf8_lossy(&it.data?.get(key)?.0).into_owned()))
    } else {
        Api::<ConfigMap>::namespaced(client, namespace)
            .get(name)
            .await
            .map(|it| it.data?.remove(key))
    };
    let problem = match value {
        // The value is not shown, since it may be some other secret.
        Ok(Some(text)) => match FileSystemId::parse(&text) {
            Ok(id) => return Ok(id),
            Err(allowed) => format!("that key holds something else; {allowed}"),
        },
        Ok(None) => "it has no such key".to_owned(),
        Err(error) => match status_of(&error) {
            Some(404) => describe(&error),
            Some(403) => {
                format!("{}; set the chart's controller.fileSystemIdRefs.enabled", describe(&error))
            }
            _ => return Err(VolumeError::Kubernetes(describe(&error))),
        },
    };
    Err(VolumeError::Reference(reference.invalid(&problem)))
}
