//! What OpenShift's own configuration asks of the driver.

use efs_core::tags;
use serde_json::Value;

use super::objects::{Objects, items, named, text};
use crate::problem::Problem;

pub const UNOBSERVED: &str = "UnusablePlatform";

pub struct Platform {
    pub cluster_id: String,
    /// The region, the proxy and the endpoints.
    pub variables: Vec<(&'static str, String)>,
    pub tags: tags::Tags,
    pub topology: String,
    pub tls_flags: Vec<String>,
    pub has_manual_credentials: bool,
}

pub fn verbosity(level: &Value) -> u8 {
    match text(level) {
        "Debug" => 4,
        "Trace" => 6,
        "TraceAll" => 8,
        _ => 2,
    }
}

impl Platform {
    pub async fn read(objects: &Objects) -> Result<Self, Problem> {
        let read = async |group: &str, kind| {
            let found =
                objects.get(&named(&format!("{group}.openshift.io/v1"), kind, "cluster")).await;
            found.map(Option::unwrap_or_default).map_err(|it| Problem { reason: UNOBSERVED, ..it })
        };
        let (infrastructure, proxy, api_server, credentials) = tokio::try_join!(
            read("config", "Infrastructure"),
            read("config", "Proxy"),
            read("config", "APIServer"),
            read("operator", "CloudCredential"),
        )?;
        let platform = Self::of(
            &infrastructure["status"],
            &proxy["status"],
            &api_server["spec"]["tlsSecurityProfile"],
        );
        let has_manual_credentials = credentials["spec"]["credentialsMode"] == "Manual";
        platform
            .map(|it| Self { has_manual_credentials, ..it })
            .map_err(|message| Problem::new(UNOBSERVED, message))
    }

    fn of(infrastructure: &Value, proxy: &Value, profile: &Value) -> Result<Self, String> {
        let (aws, cluster_id) =
            (&infrastructure["platformStatus"]["aws"], text(&infrastructure["infrastructureName"]));
        if cluster_id.is_empty() || text(&aws["region"]).is_empty() {
            return Err("Infrastructure cluster has no infrastructureName or no AWS region; the driver needs a cluster on AWS".into());
        }
        let endpoint = |name| {
            items(&aws["serviceEndpoints"])
                .find(|it| it["name"] == name)
                .map_or("", |it| text(&it["url"]))
        };
        let variables = [
            ("AWS_REGION", text(&aws["region"])),
            ("AWS_ENDPOINT_URL_EFS", endpoint("elasticfilesystem")),
            ("AWS_ENDPOINT_URL_STS", endpoint("sts")),
            ("AWS_ENDPOINT_URL_EC2", endpoint("ec2")),
            ("HTTP_PROXY", text(&proxy["httpProxy"])),
            ("HTTPS_PROXY", text(&proxy["httpsProxy"])),
            ("NO_PROXY", text(&proxy["noProxy"])),
        ];
        let mut tags = tags::Tags::new();
        for (key, value) in
            items(&aws["resourceTags"]).map(|it| (text(&it["key"]), text(&it["value"])))
        {
            tags::check_users(key, value)
                .map_err(|problem| format!("Infrastructure cluster has the resource {problem}"))?;
            tags.extend(
                (!key.starts_with(&tags::cluster_owner(""))).then(|| (key.into(), value.into())),
            );
        }
        Ok(Self {
            cluster_id: cluster_id.into(),
            variables: variables
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| (name, value.into()))
                .collect(),
            tags,
            topology: text(&infrastructure["controlPlaneTopology"]).into(),
            tls_flags: tls_flags(profile)?,
            has_manual_credentials: false,
        })
    }
}

/// We have nothing older than TLS 1.2, so `Old` gets what `Intermediate` does.
fn tls_flags(profile: &Value) -> Result<Vec<String>, String> {
    let custom = &profile["custom"];
    if profile["type"] == "Modern" || custom["minTLSVersion"] == "VersionTLS13" {
        return Ok(vec!["--metrics-tls-min-version=1.3".into()]);
    }
    let ciphers: Vec<_> = items(&custom["ciphers"]).map(text).collect();
    if ciphers.iter().any(|it| it.contains(',')) {
        return Err(format!(
            "APIServer cluster has a comma in one of the ciphers {ciphers:?}; give each its own item"
        ));
    }
    Ok(Vec::from_iter(
        (!ciphers.is_empty()).then(|| format!("--metrics-tls-ciphers={}", ciphers.join(","))),
    ))
}
