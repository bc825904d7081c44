//! Where a claim's volume has to be reachable from.

use std::collections::{BTreeMap, BTreeSet};

use csi_proto::csi::Topology;
use efs_core::{DRIVER_NAME, ZONE_KEY};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::failure::Failure;

type Segments = BTreeMap<String, String>;

/// For a volume that is tied to a zone, the selected node's place, as under the sidecar's
/// `--strict-topology`. Otherwise the class's `allowedTopologies`, where none means anywhere.
///
/// Unlike the sidecar we do not limit a volume to the zones that have nodes just now, so no claim
/// waits for a node plugin or for a node group that is scaled to zero.
pub async fn requisite(
    client: &Client,
    class: &StorageClass,
    selected_node: Option<&str>,
    is_zonal: bool,
) -> Result<Vec<Topology>, Failure> {
    let allowed = allowed(class);
    let terms = match selected_node {
        Some(node) => of_selected_node(client, node, &allowed, is_zonal).await?,

        None => allowed,
    };
    Ok(terms.into_iter().map(|segments| Topology { segments }).collect())
}

/// The zones that a new One Zone file system may be in, in order.
pub async fn zones(
    client: &Client,
    class: &StorageClass,
    selected_node: Option<&str>,
) -> Result<Vec<String>, Failure> {
    let terms = requisite(client, class, selected_node, true).await?;
    let mut zones: BTreeSet<_> =
        terms.iter().filter_map(|it| it.segments.get(ZONE_KEY).cloned()).collect();
    if zones.is_empty() {
        let nodes = Api::<Node>::all(client.clone())
            .list_metadata(&ListParams::default().match_any())
            .await;
        let nodes = nodes.map_err(Failure::api("list the nodes"))?;
        let is_allowed = |labels: &&Segments| {
            terms.is_empty()
                || terms
                    .iter()
                    .any(|it| it.segments.iter().all(|(key, value)| labels.get(key) == Some(value)))
        };
        zones.extend(
            nodes
                .iter()
                .map(ResourceExt::labels)
                .filter(is_allowed)
                .filter_map(|it| it.get(ZONE_KEY).cloned()),
        );
    }
    Ok(zones.into_iter().collect())
}

/// Each term of `allowedTopologies`, multiplied out.
fn allowed(class: &StorageClass) -> BTreeSet<Segments> {
    let terms = class.allowed_topologies.iter().flatten();
    let products = terms.flat_map(|term| {
        term.match_label_expressions.iter().flatten().fold(
            vec![Segments::new()],
            |partial, label| {
                let with = |segments: &Segments, value: &String| {
                    segments
                        .clone()
                        .into_iter()
                        .chain([(label.key.clone(), value.clone())])
                        .collect()
                };
                partial
                    .iter()
                    .flat_map(|it| label.values.iter().map(|value| with(it, value)))
                    .collect()
            },
        )
    });
    products.collect()
}

async fn of_selected_node(
    client: &Client,
    name: &str,
    allowed: &BTreeSet<Segments>,
    is_zonal: bool,
) -> Result<BTreeSet<Segments>, Failure> {
    let gone = || Failure::WrongNode(format!("the selected node {name} is gone"));
    let csi_node = Api::<CSINode>::all(client.clone()).get_opt(name).await;
    let csi_node =
        csi_node.map_err(Failure::api(format!("read CSINode {name}")))?.ok_or_else(gone)?;
    if !is_zonal && allowed.is_empty() {
        return Ok(BTreeSet::new());
    }
    let node = Api::<Node>::all(client.clone()).get_metadata_opt(name).await;
    let node = node.map_err(Failure::api(format!("read Node {name}")))?.ok_or_else(gone)?;
    let fits =
        |term: &Segments| term.iter().all(|(key, value)| node.labels().get(key) == Some(value));
    if !allowed.is_empty() && !allowed.iter().any(fits) {
        let problem = format!("the selected node {name} is outside the class's allowedTopologies");
        return Err(Failure::WrongNode(problem));
    }
    if !is_zonal {
        return Ok(allowed.clone());
    }
    let own = keys(&csi_node).and_then(|keys| segments(keys, node.labels()));
    let waiting = || format!("efs-csi-node has not reported a zone on {name}; check that it runs");
    Ok([own.ok_or_else(|| Failure::Waiting(waiting()))?].into())
}

fn keys(node: &CSINode) -> Option<&[String]> {
    let driver = node.spec.drivers.iter().find(|driver| driver.name == DRIVER_NAME)?;
    driver.topology_keys.as_deref().filter(|keys| !keys.is_empty())
}

fn segments(keys: &[String], labels: &Segments) -> Option<Segments> {
    keys.iter().map(|key| Some((key.clone(), labels.get(key)?.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn terms_are_multiplied_out_sorted_and_distinct() {
        let class = serde_json::from_value(
            json!({"provisioner": DRIVER_NAME, "allowedTopologies": [
                {"matchLabelExpressions": [
                    {"key": "zone", "values": ["b", "a"]}, {"key": "rack", "values": ["1"]},
                ]},
                {"matchLabelExpressions": [{"key": "rack", "values": ["1"]}, {"key": "zone", "values": ["a"]}]},
            ]}),
        );
        let expected = json!([{"rack": "1", "zone": "a"}, {"rack": "1", "zone": "b"}]);
        assert_eq!(json!(allowed(&class.unwrap())), expected);
    }
}
