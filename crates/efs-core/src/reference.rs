//! How a class names its file system: by id, or by a key of a ConfigMap or a Secret.

use std::collections::BTreeMap;

use crate::ids::FileSystemId;
use crate::input::{BadInput, Parameters};

const KEYS: [&str; 3] = ["fileSystemId", "fileSystemIdConfigRef", "fileSystemIdSecretRef"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FileSystemName {
    Id(FileSystemId),
    Reference(Reference),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub is_secret: bool,
    pub namespace: String,
    pub name: String,
    pub key: String,
}

impl FileSystemName {
    pub(crate) fn take_from(parameters: &mut Parameters) -> Result<Option<Self>, BadInput> {
        let id = parameters.optional(KEYS[0], FileSystemId::parse)?;
        let config_map = parameters.optional(KEYS[1], |text| Reference::parse(text, false))?;
        let secret = parameters.optional(KEYS[2], |text| Reference::parse(text, true))?;
        match (id, config_map, secret) {
            (id, None, None) => Ok(id.map(Self::Id)),
            (None, Some(only), None) | (None, None, Some(only)) => Ok(Some(Self::Reference(only))),
            (_, _, Some(extra)) | (_, Some(extra), _) => {
                Err(extra.invalid(&format!("set only one of {}", KEYS.join(", "))))
            }
        }
    }
}

impl Reference {
    /// What must be read before these class parameters can be used.
    pub fn in_class(map: &BTreeMap<String, String>) -> Result<Option<Self>, BadInput> {
        Ok(match FileSystemName::take_from(&mut Parameters::new(map))? {
            Some(FileSystemName::Reference(reference)) => Some(reference),
            _ => None,
        })
    }

    pub fn invalid(&self, problem: &str) -> BadInput {
        let Self { is_secret, namespace, name, key } = self;
        BadInput::value(
            KEYS[1 + usize::from(*is_secret)],
            &format!("{namespace}/{name}/{key}"),
            problem,
        )
    }

    fn parse(text: &str, is_secret: bool) -> Result<Self, String> {
        let is_name = |part: &str| {
            !part.trim_matches('.').is_empty()
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        match text.split('/').map(str::trim).collect::<Vec<_>>()[..] {
            [namespace, name, key] if [namespace, name, key].into_iter().all(is_name) => Ok(Self {
                is_secret,
                namespace: namespace.into(),
                name: name.into(),
                key: key.into(),
            }),
            _ => Err("use namespace/name/key".into()),
        }
    }
}
