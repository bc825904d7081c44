//! Every decision about a new volume that can be made without asking AWS.

use std::collections::BTreeMap;

use crate::class::{Kind, VolumeClass};
use crate::cloud::{AccessPoint, NewAccessPoint};
use crate::directory::ClaimNames;
use crate::identity::Identity;
use crate::ids::ClientToken;
use crate::input::BadInput;
use crate::limits;
use crate::path::RootPath;
use crate::record::{Record, Stage};
use crate::tags::{self, Tags};

/// The tags that an installation puts on everything it makes.
#[derive(Debug, Clone, Default)]
pub struct TagPolicy {
    pub cluster_id: Option<String>,
    pub extra: Tags,
}

/// The volume that a request calls for. Equal requests give equal plans.
#[derive(Debug, Clone)]
pub struct VolumePlan {
    pub name: String,
    pub class: VolumeClass,
    pub token: ClientToken,
    pub root: RootPath,
    /// Set under `reuseAccessPoint`.
    pub reuse: Option<Reuse>,
    requested_bytes: i64,
    required_tags: Tags,
    /// Our own tags. IAM may deny them, so nothing depends on them.
    tracing_tags: Tags,
}

#[derive(Debug, Clone)]
pub struct Reuse {
    pub namespace: String,
    pub claim: String,
    pub legacy_token: ClientToken,
}

impl VolumePlan {
    pub fn new(
        name: &str,
        requested_bytes: i64,
        class: VolumeClass,
        policy: &TagPolicy,
    ) -> Result<Self, BadInput> {
        limits::check("number of bytes in the name", name.len(), limits::NAME_BYTES)?;
        let reuse = class.reuse_access_point.then(|| Reuse::of(&class.claim)).transpose()?;
        let token = match &reuse {
            Some(reuse) => {
                ClientToken::for_reuse(&class.file_system, &reuse.namespace, &reuse.claim)
            }
            None => ClientToken::for_volume(name),
        };
        let (mut required_tags, mut tracing_tags) = (Tags::new(), Tags::new());
        if class.enable_tagging {
            required_tags.insert(tags::MANAGED.into(), "true".into());
            required_tags.extend(policy.extra.clone().into_iter().chain(class.tags.clone()));
            if required_tags.len() > 1 + tags::MAX_USER_TAGS {
                let remedy = format!("with --tags, at most {} tags fit", tags::MAX_USER_TAGS);
                return Err(BadInput::value(
                    "number of tagSpecifications",
                    &class.tags.len().to_string(),
                    remedy,
                ));
            }
            tracing_tags = tracing_tags_for(name, requested_bytes, &class.claim, policy);
        } else if !(policy.extra.is_empty() && class.tags.is_empty()) {
            let remedy = "--tags or a tagSpecification is set; remove those, or this parameter";
            return Err(BadInput::value("enableTagging", "false", remedy));
        }
        let root = class.layout.directory(name, &class.claim)?;
        if class.kind == Kind::Directory
            && (root == class.layout.base || root.to_string().contains(':'))
        {
            let remedy =
                "efs-dir needs a directory below basePath, with no colon; correct subPathPattern";
            return Err(BadInput::value("directory", &root.to_string(), remedy));
        }
        Ok(Self {
            name: name.to_owned(),
            root,
            class,
            token,
            reuse,
            requested_bytes,
            required_tags,
            tracing_tags,
        })
    }

    pub fn has_tracing_tags(&self) -> bool {
        !self.tracing_tags.is_empty()
    }

    /// Whether the tags that cannot be left out are just what AWS's managed policy wants.
    pub fn has_managed_tag_only(&self) -> bool {
        self.required_tags.iter().map(|(k, v)| (&**k, &**v)).eq([(tags::MANAGED, "true")])
    }

    pub fn access_point(&self, identity: Identity, with_tracing_tags: bool) -> NewAccessPoint {
        let mut tags = self.required_tags.clone();
        if with_tracing_tags {
            tags.extend(self.tracing_tags.clone());
        }
        NewAccessPoint {
            file_system: self.class.file_system.clone(),
            token: self.token.clone(),
            root: self.root.clone(),
            permissions: self.class.permissions.clone(),
            identity,
            enforces_identity: self.class.kind == Kind::Enforcing,
            tags,
        }
    }

    /// The record of a volume that is about to be made.
    pub fn record(&self, identity: Identity) -> Record {
        Record {
            volume: Some(self.name.clone()),
            namespace: self.class.claim.namespace.clone(),
            claim: self.class.claim.name.clone(),
            base: Some(self.class.layout.base.to_string()),
            identity: Some(identity),
            on_delete: self.class.on_delete,
            stage: Stage::Preparing,
            ..Record::new(self.token.clone(), self.root.to_string())
        }
    }

    /// Why an existing access point cannot serve this plan, if it cannot.
    ///
    /// Only the base of its path is compared: aws-efs-csi-driver ends a path at random.
    pub fn mismatch(&self, found: &AccessPoint) -> Option<String> {
        let VolumeClass { file_system, layout, identity: rule, .. } = &self.class;
        if found.file_system != *file_system {
            return Some(format!("it is on {}, not {file_system}", found.file_system));
        }
        if !layout.base.contains(&found.root) {
            return Some(format!("its root {} is outside basePath {}", found.root, layout.base));
        }
        if self.class.kind == Kind::PassThrough && found.identity.is_some() {
            return Some("it enforces a POSIX user".into());
        }
        match if self.class.kind == Kind::PassThrough { found.owner } else { found.identity } {
            None => Some("it enforces no POSIX user".into()),
            Some(identity) if !rule.admits(identity) => {
                Some(format!("it enforces {identity}, and the class asks for {rule}"))
            }
            Some(_) => match self.capacity_of(found) {
                bytes @ 1.. if bytes < self.requested_bytes => {
                    Some(format!("it was made for {bytes} bytes, not {}", self.requested_bytes))
                }
                _ => None,
            },
        }
    }

    /// The size to report. EFS has none, so it is 0 ("unknown") unless a tag recalls the request.
    pub fn capacity_of(&self, access_point: &AccessPoint) -> i64 {
        // A reusable access point serves claims of any size.
        let recalled =
            access_point.tags.get(tags::REQUESTED_BYTES).filter(|_| self.reuse.is_none());
        recalled.and_then(|bytes| bytes.parse().ok()).unwrap_or(0)
    }

    /// Whether the tags or the path of an access point show it to be another namespace's.
    pub fn is_foreign(&self, found: &AccessPoint) -> bool {
        self.reuse.as_ref().is_some_and(|Reuse { namespace, claim, .. }| {
            found.tags.get(tags::NAMESPACE).is_some_and(|tagged| tagged != namespace)
                || self.class.layout.shows_other_namespace(&found.root, namespace, claim)
        })
    }

    /// The volume attributes. aws-efs-csi-driver refuses to mount with any that it does not know.
    pub fn attributes(&self) -> BTreeMap<String, String> {
        let encrypt = self.class.encrypt_in_transit;
        encrypt.map(|value| ("encryptInTransit".into(), value.to_string())).into_iter().collect()
    }
}

impl Reuse {
    fn of(names: &ClaimNames) -> Result<Self, BadInput> {
        let (Some(namespace), Some(claim)) = (names.namespace.clone(), names.name.clone()) else {
            let remedy = format!("it needs the claim's name; {}", ClaimNames::REMEDY);
            return Err(BadInput::value("reuseAccessPoint", "true", remedy));
        };
        Ok(Self { legacy_token: ClientToken::for_legacy_reuse(&claim), namespace, claim })
    }
}

fn tracing_tags_for(name: &str, bytes: i64, claim: &ClaimNames, policy: &TagPolicy) -> Tags {
    let candidates = [
        (tags::PV, Some(claim.pv.clone().unwrap_or_else(|| name.to_owned()))),
        (tags::CLAIM, claim.name.clone()),
        (tags::NAMESPACE, claim.namespace.clone()),
        (tags::CLUSTER_ID, policy.cluster_id.clone()),
        (tags::REQUESTED_BYTES, (bytes > 0).then(|| bytes.to_string())),
    ];
    (candidates.into_iter())
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .filter(|(key, value)| tags::check(key, value).is_ok())
        .collect()
}
