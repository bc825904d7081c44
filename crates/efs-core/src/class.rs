//! The parameters of a storage class.

#[cfg(test)]
mod manual;
mod origin;

use std::collections::BTreeMap;

use crate::directory::{ClaimMetadata, ClaimNames, Layout};
use crate::file_system::NewFileSystem;
use crate::handle::Service;
use crate::identity::IdentityRule;
use crate::ids::FileSystemId;
use crate::input::{BadInput, Parameters};
use crate::record::OnDelete;
use crate::reference::FileSystemName;
use crate::tags::{self, Tags};
use crate::{limits, overrides};

const NOT_YET_MADE: &str = "fs-00000000";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    AccessPoint,
    S3Files,
    Directory,
    FileSystem,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// An access point whose identity replaces every pod's.
    Enforcing,
    /// An access point that confines pods to a directory, and lets them be who they are.
    PassThrough,
    Directory,
}

/// A class's parameters, checked, with the claim's names that a provisioner adds to them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VolumeClass {
    pub service: Service,
    pub kind: Kind,
    /// Until one that is to be made exists, an id that names nothing.
    pub file_system: FileSystemId,
    pub new_file_system: Option<NewFileSystem>,
    /// The zone whose mount target to use, for a file system in another account.
    pub mount_target_zone: Option<String>,
    pub tags: Tags,
    pub identity: IdentityRule,
    /// Those of its ids that the claim chose.
    pub chosen_ids: Vec<u32>,
    pub on_delete: Option<OnDelete>,
    /// The root directory's mode, as 3 or 4 octal digits.
    pub permissions: String,
    pub layout: Layout,
    pub reuse_access_point: bool,
    pub enable_tagging: bool,
    pub enforce_zone_affinity: bool,
    pub encrypt_in_transit: Option<bool>,
    pub claim: ClaimNames,
    /// What the class's author should hear about, though the class works.
    pub warnings: Vec<String>,
}

impl VolumeClass {
    /// `referenced` is the file system's id, for a class that does not hold it.
    pub fn parse(
        map: &BTreeMap<String, String>,
        referenced: Option<FileSystemId>,
        metadata: Option<ClaimMetadata>,
    ) -> Result<Self, BadInput> {
        limits::check_map("parameters", map)?;
        Self::take_from(&mut Parameters::new(map), referenced, metadata)
    }

    /// Checks all that does not depend on a claim.
    pub fn for_any_claim(
        map: &BTreeMap<String, String>,
        referenced: Option<FileSystemId>,
    ) -> Result<Self, BadInput> {
        Self::parse(&Self::with_any_claim(map), referenced, Some(ClaimMetadata::default()))
    }

    pub fn with_any_claim(map: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let names = [ClaimNames::PV_KEY, ClaimNames::NAME_KEY, ClaimNames::NAMESPACE_KEY];
        let all = map.clone().into_iter().chain(names.map(|key| (key.into(), "any".into())));
        // A tag may need a label that only a real claim has.
        all.filter(|(key, _)| !key.to_ascii_lowercase().contains("tagspecification")).collect()
    }

    pub fn has_own_file_system(&self) -> bool {
        self.new_file_system.as_ref().is_some_and(|it| it.is_per_claim)
    }

    fn take_from(
        parameters: &mut Parameters,
        referenced: Option<FileSystemId>,
        metadata: Option<ClaimMetadata>,
    ) -> Result<Self, BadInput> {
        let name = FileSystemName::take_from(parameters)?;
        let (mode, kind) = take_kind(parameters)?;
        let service = if mode == Some(Mode::S3Files) { Service::S3Files } else { Service::Efs };
        let request = origin::Request::take_from(parameters, name.is_some(), mode)?;
        let mount_target_zone = parameters.optional("az", |zone| Ok(zone.to_ascii_lowercase()))?;
        let mut identity = IdentityRule::take_from(parameters)?;
        let permissions = parameters.optional("directoryPerms", parse_permissions)?;
        let mut layout = Layout::take_from(parameters)?;
        let reuse_access_point = parameters.boolean("reuseAccessPoint")?.unwrap_or(false);
        let enable_tagging = parameters.boolean("enableTagging")?.unwrap_or(true);
        let enforce_zone_affinity = parameters.boolean("enforceZoneAffinity")?.unwrap_or(false);
        let encrypt_in_transit = parameters.boolean("encryptInTransit")?;
        let on_delete = OnDelete::take_from(parameters)?;
        let claim = ClaimNames::take_from(parameters, metadata)?;
        let chosen_ids = overrides::apply(parameters, &claim, &mut identity, &mut layout)?;
        let tags = tags::take_from(parameters, &claim)?;
        parameters.prefixed("csi.storage.k8s.io/");

        let mut warnings = unknown_key_warnings(parameters);
        let new_file_system = request.resolve(warnings.is_empty(), &claim)?;
        let file_system = match name {
            Some(FileSystemName::Id(id)) => Some(id),
            _ => referenced
                .or_else(|| new_file_system.as_ref().and(FileSystemId::parse(NOT_YET_MADE).ok())),
        };
        let file_system = file_system.ok_or_else(|| {
            let remedy =
                "set it to an id such as fs-0123456789abcdef0, or set createFileSystem".to_owned();
            BadInput::missing("fileSystemId", [vec![remedy], warnings.clone()].concat().join("; "))
        })?;
        let enforce_zone_affinity =
            enforce_zone_affinity || new_file_system.as_ref().is_some_and(|it| it.is_one_zone);
        // Pods reach a volume with no enforced identity through its group.
        let permissions = permissions
            .unwrap_or_else(|| if kind == Kind::Enforcing { "700" } else { "2770" }.into());
        if kind != Kind::Enforcing
            && identity.uid.is_none()
            && permissions[permissions.len() - 2..] == *"00"
        {
            warnings.push(format!("directoryPerms {permissions:?} lets in only pods that run as root; \"2770\" lets in all that use the volume"));
        }
        let class = Self {
            service,
            kind,
            file_system,
            new_file_system,
            mount_target_zone,
            tags,
            identity,
            chosen_ids,
            on_delete,
            permissions,
            layout,
            reuse_access_point,
            enable_tagging,
            enforce_zone_affinity,
            encrypt_in_transit,
            claim,
            warnings,
        };
        class
            .check_suits_service()
            .and(class.check_suits_kind())
            .and(class.check_suits_own_file_system())
            .map(|()| class)
    }

    /// The root directory's mode.
    pub fn mode(&self) -> u32 {
        u32::from_str_radix(&self.permissions, 8).unwrap_or(0o700)
    }

    fn check_suits_kind(&self) -> Result<(), BadInput> {
        let remedy = "efs-dir makes no access point; remove it";
        match self.tags.keys().next() {
            _ if self.kind != Kind::Directory => Ok(()),
            Some(key) => Err(BadInput::value("tagSpecification", key, remedy)),
            None if self.reuse_access_point => {
                Err(BadInput::value("reuseAccessPoint", "true", remedy))
            }
            None => Ok(()),
        }
    }

    fn check_suits_own_file_system(&self) -> Result<(), BadInput> {
        match self.on_delete {
            _ if !self.has_own_file_system() => Ok(()),
            Some(policy) => Err(BadInput::value(
                "onDelete",
                &policy.to_string(),
                "with efs-fs, reclaimPolicy decides; remove it",
            )),
            None if self.reuse_access_point => Err(BadInput::value(
                "reuseAccessPoint",
                "true",
                "with efs-fs, each claim has a new file system; remove it",
            )),
            None => Ok(()),
        }
    }

    fn check_suits_service(&self) -> Result<(), BadInput> {
        let unsupported = |key, value| Err(BadInput::value(key, value, "remove it for s3files-ap"));
        match &self.mount_target_zone {
            _ if self.service == Service::Efs => Ok(()),
            Some(zone) => unsupported("az", zone),
            None if self.reuse_access_point => unsupported("reuseAccessPoint", "true"),
            None if self.encrypt_in_transit == Some(false) => {
                unsupported("encryptInTransit", "false")
            }
            None => Ok(()),
        }
    }
}

fn take_kind(parameters: &mut Parameters) -> Result<(Option<Mode>, Kind), BadInput> {
    let mode = parameters.optional("provisioningMode", |text| {
        match text.to_ascii_lowercase().as_str() {
            "efs-ap" => Ok(Mode::AccessPoint),
            "s3files-ap" => Ok(Mode::S3Files),
            "efs-dir" => Ok(Mode::Directory),
            "efs-fs" => Ok(Mode::FileSystem),
            _ => Err("use \"efs-ap\", \"efs-dir\", \"efs-fs\" or \"s3files-ap\"".into()),
        }
    })?;
    match (mode, parameters.boolean("enforceIdentity")?) {
        (Some(Mode::Directory), Some(true)) => {
            Err(BadInput::value("enforceIdentity", "true", "only an access point can; use efs-ap"))
        }
        (Some(Mode::Directory), _) => Ok((mode, Kind::Directory)),
        (_, Some(false)) => Ok((mode, Kind::PassThrough)),
        _ => Ok((mode, Kind::Enforcing)),
    }
}

fn parse_permissions(text: &str) -> Result<String, String> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    // `02775` is how `chmod` users spell `2775`.
    let digits = digits.strip_prefix('0').filter(|rest| rest.len() == 4).unwrap_or(digits);
    let is_mode = matches!(digits.len(), 3 | 4) && digits.bytes().all(|b| matches!(b, b'0'..=b'7'));
    is_mode.then(|| digits.to_owned()).ok_or("use 3 or 4 octal digits, such as \"700\"".to_owned())
}

fn unknown_key_warnings(parameters: &Parameters) -> Vec<String> {
    // The sidecar hands these older spellings of its own keys on to the driver.
    let is_provisioners = |key: &str| {
        key.eq_ignore_ascii_case("fstype") || (key.starts_with("csi") && key.contains("SecretName"))
    };
    (parameters.unknown())
        .filter(|unknown| !is_provisioners(unknown.key))
        .map(|unknown| {
            let hint = unknown.nearest.map(|key| format!(" (did you mean {key}?)"));
            format!("unknown parameter {:?} is ignored{}", unknown.key, hint.unwrap_or_default())
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::input::map;

    const FS: &str = "fs-0123456789abcdef0";

    fn parse(extra: &[(&str, &str)]) -> Result<VolumeClass, BadInput> {
        VolumeClass::parse(&map(&[&[("fileSystemId", FS)], extra].concat()), None, None)
    }

    #[rstest]
    #[case::the_long_form(&[("provisioningMode", "efs-ap"), ("directoryPerms", "700")])]
    #[case::shouted(&[("PROVISIONINGMODE", "EFS-AP")])]
    #[case::spaces(&[(" directoryPerms ", " 700 ")])]
    #[case::two_spellings_that_agree(&[("filesystemid", "FS-0123456789ABCDEF0")])]
    #[case::root_base(&[("basePath", "/")])]
    #[case::blanks(&[("uid", ""), ("fileSystemIdConfigRef", " ")])]
    #[case::provisioners_keys(&[("fsType", "efs"), ("csiProvisionerSecretNamespace", "x")])]

    fn means_the_same_as_the_id_alone(#[case] extra: &[(&str, &str)]) {
        assert_eq!(parse(extra), VolumeClass::parse(&map(&[("filesystemId", FS)]), None, None));
    }

    #[rstest]
    #[case("0755", "0755")]
    #[case("2771", "2771")]
    #[case("02775", "2775")]
    #[case("0o750", "750")]
    fn reads_permissions(#[case] text: &str, #[case] expected: &str) {
        assert_eq!(parse(&[("directoryPerms", text)]).unwrap().permissions, expected);
    }

    #[rstest]
    #[case("provisioningMode", "efs-app", "\"efs-ap\"")]
    #[case("fileSystemId", "vol-1", "fs-0123456789abcdef0, or its ARN")]
    #[case("filesystemid", "fs-0123abcd", "fileSystemId is also set")]
    #[case("fileSystemIdSecretRef", "a/b/c", "set only one of")]
    #[case("fileSystemIdConfigRef", "a/b", "namespace/name/key")]
    #[case("tagSpecification_1", "team", "key=value")]
    #[case("tagSpecification_1", "team=a,b", "letters, digits")]
    #[case("tagSpecification_1", "efs-csi.io/pv=x", "the driver sets")]
    #[case("tagSpecification_1", "pv=${.PV.name}", "--extra-create-metadata")]
    #[case("directoryPerms", "rwx", "octal")]
    #[case("directoryPerms", "789", "octal")]
    #[case("directoryPerms", "70", "octal")]
    #[case("uid", "-1", "0 to 4294967295")]
    #[case("gid", "4294967296", "0 to 4294967295")]
    #[case("gidRangeStart", "0", "above 0")]
    #[case("gidRangeStart", "1000", "gidRangeEnd is missing")]
    #[case("gidRangeEnd", "1000", "gidRangeStart is missing")]
    #[case("basePath", "/a/../..", "dot")]
    #[case("ensureUniqueDirectory", "nope", "\"true\" or \"false\"")]
    #[case("reuseAccessPoint", "yes", "\"true\" or \"false\"")]
    #[case("onDelete", "purge", "\"retain\", \"delete\" or \"archive\"")]
    #[case("archiveRetention", "30", "such as 30d")]
    #[case("archiveRetention", "1h", "needs onDelete")]
    #[case("claimOverrides", "uid", "built-in provisioner")]
    #[case("csi.storage.k8s.io/pvc/name", "a/b", "object name")]
    fn names_the_key_the_value_and_what_is_allowed(
        #[case] key: &str,
        #[case] value: &str,
        #[case] allowed: &str,
    ) {
        let error = parse(&[(key, value)]).unwrap_err().to_string();
        assert!(error.contains(&format!("{key} {value:?}")) && error.contains(allowed), "{error}");
    }

    #[rstest]
    fn s3_files_refuses_what_only_efs_has(
        #[values(("az", "us-east-1a"), ("reuseAccessPoint", "true"), ("encryptInTransit", "false"))]
        extra: (&str, &str),
    ) {
        let error = parse(&[("provisioningMode", "s3files-ap"), extra]).unwrap_err().to_string();
        assert!(error.contains(extra.0) && error.contains("remove it for s3files-ap"), "{error}");
    }

    #[rstest]
    fn a_directory_refuses_what_only_an_access_point_has(
        #[values(("enforceIdentity", "true"), ("reuseAccessPoint", "true"), ("tagSpecification_1", "a=b"))]
        extra: (&str, &str),
    ) {
        let error = parse(&[("provisioningMode", "efs-dir"), extra]).unwrap_err().to_string();
        assert!(error.contains("access point"), "{error}");
    }

    #[rstest]
    fn without_an_enforced_identity_the_group_is_let_in(
        #[values(("provisioningMode", "EFS-dir"), ("enforceIdentity", "False"))] kind: (&str, &str),
    ) {
        assert_eq!(parse(&[kind]).unwrap().mode(), 0o2770);
        assert!(
            parse(&[kind, ("directoryPerms", "700")]).unwrap().warnings[0]
                .contains("only pods that run as root")
        );
    }

    #[test]
    fn a_range_must_ascend() {
        let error = parse(&[("gidRangeStart", "2000"), ("gidRangeEnd", "1000")]).unwrap_err();
        assert!(error.to_string().contains("above gidRangeStart, which is 2000"), "{error}");
    }

    #[test]
    fn an_unknown_key_warns_with_the_nearest_known_one() {
        let class = parse(&[("directoryPerm", "755"), ("color", "blue")]).unwrap();
        let expected = [
            "unknown parameter \"color\" is ignored",
            "unknown parameter \"directoryPerm\" is ignored (did you mean directoryPerms?)",
        ];
        assert_eq!(class.warnings, expected);
    }

    #[test]
    fn a_misspelt_file_system_key_is_pointed_out() {
        let error =
            VolumeClass::parse(&map(&[("fileSystem", FS)]), None, None).unwrap_err().to_string();
        assert!(
            error.contains("\"fileSystem\" is ignored (did you mean fileSystemId?)"),
            "{error}"
        );
    }
}
