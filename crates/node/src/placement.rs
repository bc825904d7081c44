//! Which node this is and where, without asking instance metadata.

use std::time::Duration;

use anyhow::anyhow;
use efs_core::ZONE_KEY;
use efs_runtime::kubernetes::{Kubernetes, describe, host_name};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};

use crate::settings::Settings;

const ATTEMPTS: u32 = 15;

#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub node_id: String,
    pub zone: Option<String>,
}

impl Placement {
    pub async fn discover(settings: &Settings) -> anyhow::Result<Self> {
        let found = match &settings.node_name {
            Some(name) if Kubernetes::is_configured() => Self::of(&read_node(name).await?),
            name => Self { node_id: name.clone().unwrap_or_else(host_name), zone: None },
        };
        Ok(Self { zone: settings.zone.clone().or(found.zone), ..found })
    }

    /// The provider id, `aws:///ZONE/INSTANCE`, is there before a new node has its labels.
    fn of(node: &Node) -> Self {
        let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref());
        let (zone, instance) = (provider_id.and_then(|id| id.strip_prefix("aws:///")))
            .and_then(|rest| rest.split_once('/'))
            .unwrap_or_default();
        let zone = node.labels().get(ZONE_KEY).map_or(zone, String::as_str);
        Self {
            node_id: if instance.starts_with("i-") { instance.into() } else { node.name_any() },
            zone: (!zone.is_empty()).then(|| zone.into()),
        }
    }
}

/// On a new node this pod can start before the route to the API server exists.
async fn read_node(name: &str) -> anyhow::Result<Node> {
    let api = Api::<Node>::all(Kubernetes::connect().await?.client);
    for _ in 1..ATTEMPTS {
        match api.get(name).await {
            Ok(node) => return Ok(node),
            Err(error) => tracing::warn!(error = describe(&error), "cannot read Node {name} yet"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    api.get(name).await.map_err(|error| anyhow!("cannot read Node {name}: {}", describe(&error)))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case(Some("aws:///zone-a/i-01"), Some("zone-b"), "i-01", Some("zone-b"))]
    #[case(Some("aws:///zone-a/i-01"), None, "i-01", Some("zone-a"))]
    #[case(Some("aws:////i-01"), None, "i-01", None)]
    #[case(Some("kind://docker/x"), Some("zone-b"), "worker", Some("zone-b"))]
    #[case(None, None, "worker", None)]
    fn reads_a_node(
        #[case] provider_id: Option<&str>,
        #[case] label: Option<&str>,
        #[case] node_id: &str,
        #[case] zone: Option<&str>,
    ) {
        let labels = label.map(|zone| json!({ZONE_KEY: zone}));
        let node = json!({"metadata": {"name": "worker", "labels": labels}, "spec": {"providerID": provider_id}});
        let expected = Placement { node_id: node_id.into(), zone: zone.map(Into::into) };
        assert_eq!(Placement::of(&serde_json::from_value(node).unwrap()), expected);
    }
}
