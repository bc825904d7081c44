//! The workloads, with the cluster's settings and the administrator's put in.
//!
//! Only the Deployments have what they read hashed into their pods. The mount agent is never
//! rolled, and efs-utils reads its files again by itself.

use efs_api::{DriverConfigSpec, PodSettings};
use efs_core::digest::sha256_hex;
use efs_core::tags::{self, Tags};
use k8s_openapi::ByteString;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::Manager;
use super::credentials::{Secrets, TOKEN_DIRECTORY};
use super::manifests::{NAMESPACE, has_data_access};
use super::objects::{in_namespace, items, name, named, text};
use super::platform::{Platform, verbosity};
use crate::problem::Problem;

const CA_BUNDLE: &str = "aws-efs-csi-driver-trusted-ca-bundle";
const CA_DIRECTORY: &str = "/etc/pki/ca-trust/extracted/pem";
const SERVING_CERTIFICATE: &str = "aws-efs-csi-driver-controller-metrics-serving-cert";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/master";

struct Workload(Value);

impl Manager<'_> {
    /// In the order of `Manifests::workloads_for`.
    pub(super) async fn workloads(
        &self,
        spec: &Value,
        config: &DriverConfigSpec,
        platform: &Platform,
        secrets: &Secrets,
    ) -> Result<Vec<Value>, Problem> {
        let read = async |kind, name| {
            self.objects.get(&in_namespace(named("v1", kind, name), NAMESPACE)).await
        };
        let authorities =
            read("ConfigMap", CA_BUNDLE).await?.unwrap_or_default()["data"]["ca-bundle.crt"].take();
        if authorities
            .as_str()
            .is_some_and(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).is_err())
        {
            return Err(Problem::new(
                "InvalidConfig",
                format!(
                    "the ConfigMap {CA_BUNDLE} holds no certificate; correct the Proxy's trustedCA"
                ),
            ));
        }
        // An agent is never rolled, so it must have them from its start.
        let proxy = self.objects.get(&named("config.openshift.io/v1", "Proxy", "cluster")).await?;
        if authorities.is_null()
            && proxy.is_some_and(|it| !text(&it["spec"]["trustedCA"]["name"]).is_empty())
        {
            return Err(Problem::creating(format!(
                "waiting for the Proxy's trustedCA in the ConfigMap {CA_BUNDLE}"
            )));
        }
        let (images, certificate) = (self.settings, read("Secret", SERVING_CERTIFICATE).await?);
        let controller_image =
            if has_data_access(config) { &images.mounter_image } else { &images.driver_image };
        let images =
            [controller_image, &images.driver_image, &images.mounter_image, &images.operator_image];
        let mut all: Vec<_> =
            self.manifests.workloads_for(config).into_iter().cloned().map(Workload).collect();
        for (workload, image) in all.iter_mut().zip(images) {
            workload.container()["image"] = json!(image);
            workload.flag(format!("--v={}", verbosity(&spec["logLevel"])));
            platform
                .variables
                .iter()
                .for_each(|(name, value)| workload.variable(json!({"name": name, "value": value})));
            workload.trust(&authorities);
        }
        let [controller, node, agent, rest @ ..] = &mut all[..] else {
            unreachable!("there are always three")
        };

        let owner = (tags::cluster_owner(&platform.cluster_id), "owned".to_owned());
        controller.call_aws(
            platform,
            &platform.tags.clone().into_iter().chain([owner]).collect(),
            &secrets.controller,
        );
        controller.0["spec"]["replicas"] =
            if platform.topology == "HighlyAvailable" { 2 } else { 1 }.into();
        controller.flag(format!(
            "--delete-access-point-root-dir={}",
            config.delete_access_point_root_dir
        ));
        if has_data_access(config) {
            controller.mount_with(&secrets.controller)?;
        }
        if certificate.is_some() {
            controller.serve_metrics(platform);
        }
        controller.customize(config.controller.as_ref());
        for (workload, secret) in rest.iter_mut().zip(&secrets.file_systems) {
            workload.call_aws(platform, &platform.tags, secret);
            workload.customize(config.controller.as_ref());
        }

        let usage = &spec["driverConfig"]["aws"]["efsVolumeMetrics"];
        node.flag(format!("--vol-metrics-opt-in={}", usage["state"] == "RecursiveWalk"));
        for (flag, field, default) in
            [("refresh-period", "refreshPeriodMinutes", 240), ("fs-rate-limit", "fsRateLimit", 5)]
        {
            node.flag(format!(
                "--vol-metrics-{flag}={}",
                usage["recursiveWalk"][field].as_u64().unwrap_or(default)
            ));
        }
        node.customize(config.node.as_ref());
        // Not in ~/.aws, where efs-utils would mount as this user in place of the node's role.
        agent.mount(
            "credentials",
            "/var/run/aws",
            json!({"secret": {"secretName": secrets.node, "optional": true}}),
        );
        agent.variable(json!({"name": "AWS_CONFIG_FILE", "value": "/var/run/aws/credentials"}));
        agent.mount_token();
        agent.customize(Some(&PodSettings {
            resources: config.mount_agent_resources.clone(),
            ..config.node.clone().unwrap_or_default()
        }));
        Ok(all.into_iter().map(|it| it.0).collect())
    }
}

/// Kubernetes deletes an agent whose node no longer suits it, and the node's mounts would hang.
pub fn keep_its_nodes(agent: &mut Value, running: &Value) {
    let (pod, before) =
        (&mut agent["spec"]["template"]["spec"], &running["spec"]["template"]["spec"]);
    if let Some(Value::Object(selector)) = pod.get_mut("nodeSelector") {
        selector.retain(|key, value| before["nodeSelector"][key] == *value);
    }
    for toleration in items(&before["tolerations"]) {
        if !items(&pod["tolerations"]).any(|it| it == toleration) {
            put(&mut pod["tolerations"], toleration.clone(), Value::eq);
        }
    }
}

/// Adds to a list, in place of the item that `is_same`.
fn put(list: &mut Value, item: Value, is_same: impl Fn(&Value, &Value) -> bool) {
    let others = list
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| !is_same(it, &item))
        .cloned()
        .collect::<Vec<_>>();
    *list = others.into_iter().chain([item]).collect();
}

fn has_same_name(one: &Value, other: &Value) -> bool {
    one["name"] == other["name"]
}

impl Workload {
    fn pod(&mut self) -> &mut Value {
        &mut self.0["spec"]["template"]["spec"]
    }

    fn container(&mut self) -> &mut Value {
        &mut self.pod()["containers"][0]
    }

    fn flag(&mut self, flag: String) {
        put(&mut self.container()["args"], flag.into(), |one, other| {
            text(one).split('=').next() == text(other).split('=').next()
        });
    }

    fn variable(&mut self, variable: Value) {
        put(&mut self.container()["env"], variable, has_same_name);
    }

    fn mount(&mut self, name: &str, path: &str, mut source: Value) {
        source["name"] = name.into();
        put(&mut self.pod()["volumes"], source, has_same_name);
        put(
            &mut self.container()["volumeMounts"],
            json!({"name": name, "mountPath": path, "readOnly": true}),
            has_same_name,
        );
    }

    fn roll_with(&mut self, name: &str, content: &Value) {
        let hash = &sha256_hex(&content.to_string())[..32];
        self.0["spec"]["template"]["metadata"]["annotations"][format!("efs-csi.io/{name}-hash")] =
            hash.into();
    }

    fn trust(&mut self, authorities: &Value) {
        if authorities.is_string() {
            let source = json!({"configMap": {"name": CA_BUNDLE, "items": [{"key": "ca-bundle.crt", "path": "tls-ca-bundle.pem"}]}});
            self.mount("trusted-ca", CA_DIRECTORY, source);
            self.variable(json!({"name": "AWS_CA_BUNDLE", "value": format!("{CA_DIRECTORY}/tls-ca-bundle.pem")}));
            if self.0["kind"] == "Deployment" {
                self.roll_with("trusted-ca", authorities);
            }
        }
    }

    fn mount_token(&mut self) {
        let token = json!({"serviceAccountToken": {"audience": "openshift", "path": "token"}});
        self.mount("token", TOKEN_DIRECTORY, json!({"projected": {"sources": [token]}}));
    }

    fn call_aws(&mut self, platform: &Platform, tags: &Tags, secret: &Value) {
        self.flag(format!("--cluster-id={}", platform.cluster_id));
        self.flag(format!("--tags={}", tags::write_list(tags)));
        if platform.topology != "External" {
            self.pod()["nodeSelector"][CONTROL_PLANE] = "".into();
        }
        self.variable(json!({"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}));
        if text(&secret["data"]["credentials"]).is_empty() {
            for key in ["aws_access_key_id", "aws_secret_access_key"] {
                self.variable(json!({"name": key.to_uppercase(), "valueFrom": {"secretKeyRef": {"name": name(secret), "key": key}}}));
            }
        } else {
            self.mount(
                "credentials",
                "/var/run/aws",
                json!({"secret": {"secretName": name(secret)}}),
            );
            self.variable(json!({"name": "AWS_CONFIG_FILE", "value": "/var/run/aws/credentials"}));
            self.mount_token();
        }
        self.roll_with("credentials", &secret["data"]);
    }

    /// efs-utils takes keys only from `~/.aws`, and a role only from variables.
    fn mount_with(&mut self, secret: &Value) -> Result<(), Problem> {
        let profile = serde_json::from_value::<ByteString>(secret["data"]["credentials"].clone());
        let profile = String::from_utf8_lossy(&profile.unwrap_or_default().0).into_owned();
        if profile.is_empty() {
            let problem = format!(
                "data access needs the key credentials, an AWS profile, in the Secret {}",
                name(secret)
            );
            return Err(Problem::new("NoCredentials", problem));
        }
        self.mount("profile", "/root/.aws", json!({"secret": {"secretName": name(secret)}}));
        for (key, value) in profile.lines().filter_map(|line| line.split_once('=')) {
            if ["role_arn", "web_identity_token_file"].contains(&key.trim()) {
                self.variable(json!({"name": format!("AWS_{}", key.trim().to_uppercase()), "value": value.trim()}));
            }
        }
        Ok(())
    }

    /// It reads the certificate again for each connection, so a new one rolls nothing.
    fn serve_metrics(&mut self, platform: &Platform) {
        self.mount(
            "serving-certificate",
            "/etc/tls/private",
            json!({"secret": {"secretName": SERVING_CERTIFICATE}}),
        );
        let own = [
            "--http-endpoint=0.0.0.0:9212",
            "--metrics-cert-file=/etc/tls/private/tls.crt",
            "--metrics-key-file=/etc/tls/private/tls.key",
        ];
        own.map(String::from)
            .into_iter()
            .chain(platform.tls_flags.clone())
            .for_each(|flag| self.flag(flag));
        put(
            &mut self.container()["ports"],
            json!({"name": "metrics", "containerPort": 9212}),
            has_same_name,
        );
    }

    fn customize(&mut self, settings: Option<&PodSettings>) {
        for (key, value) in json!(settings).as_object().cloned().unwrap_or_default() {
            let is_containers = ["resources", "env", "volumeMounts"].contains(&&*key);
            let field = &mut if is_containers { self.container() } else { self.pod() }[&key];
            match value {
                Value::Array(list) if key != "tolerations" => {
                    for item in list {
                        put(field, item, has_same_name);
                    }
                }
                value => *field = value,
            }
        }
    }
}
