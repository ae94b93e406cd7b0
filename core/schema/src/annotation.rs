//! The `reduce` and `redact` annotations, as a schema spells them.

use derivant_doc::Pointer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "strategy", rename_all = "camelCase", deny_unknown_fields)]
pub enum Strategy {
    Append {},
    FirstWriteWins {},
    JsonSchemaMerge {},
    LastWriteWins {
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        delete: bool,
        #[serde(default = "yes", skip_serializing_if = "bool::clone")]
        associative: bool,
    },
    Maximize {
        #[serde(
            default,
            deserialize_with = "pointers",
            serialize_with = "texts",
            skip_serializing_if = "Vec::is_empty"
        )]
        key: Vec<Pointer>,
    },
    Merge {
        #[serde(
            default,
            deserialize_with = "pointers",
            serialize_with = "texts",
            skip_serializing_if = "Vec::is_empty"
        )]
        key: Vec<Pointer>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        delete: bool,
    },
    Minimize {
        #[serde(
            default,
            deserialize_with = "pointers",
            serialize_with = "texts",
            skip_serializing_if = "Vec::is_empty"
        )]
        key: Vec<Pointer>,
    },
    Set {
        #[serde(
            default,
            deserialize_with = "pointers",
            serialize_with = "texts",
            skip_serializing_if = "Vec::is_empty"
        )]
        key: Vec<Pointer>,
    },
    Sum {},
}

impl Strategy {
    /// What a location with no annotation has.
    pub const DEFAULT: Self = Self::LastWriteWins { delete: false, associative: true };

    pub(crate) const NAMES: [&str; 9] =
        ["merge", "sum", "minimize", "maximize", "append", "set", "firstWriteWins", "lastWriteWins", "jsonSchemaMerge"];

    pub fn name(&self) -> &'static str {
        match self {
            Self::Append {} => "append",
            Self::FirstWriteWins {} => "firstWriteWins",
            Self::JsonSchemaMerge {} => "jsonSchemaMerge",
            Self::LastWriteWins { .. } => "lastWriteWins",
            Self::Maximize { .. } => "maximize",
            Self::Merge { .. } => "merge",
            Self::Minimize { .. } => "minimize",
            Self::Set { .. } => "set",
            Self::Sum {} => "sum",
        }
    }

    #[inline]
    pub fn deletes(&self) -> bool {
        matches!(self, Self::LastWriteWins { delete: true, .. } | Self::Merge { delete: true, .. })
    }
}

fn yes() -> bool {
    true
}

fn pointers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pointer>, D::Error> {
    let texts = Vec::<String>::deserialize(deserializer)?;
    texts.iter().map(|text| text.parse().map_err(serde::de::Error::custom)).collect()
}

fn texts<S: Serializer>(pointers: &[Pointer], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(pointers.iter().map(Pointer::to_string))
}

/// Ordered by how much each hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(from = "Spelled", tag = "strategy", rename_all = "camelCase")]
pub enum Redact {
    Sha256,
    Block,
}

/// serde refuses unknown options only on variants that have braces.
#[derive(Deserialize)]
#[serde(tag = "strategy", rename_all = "camelCase", deny_unknown_fields)]
enum Spelled {
    Sha256 {},
    Block {},
}

impl From<Spelled> for Redact {
    fn from(spelled: Spelled) -> Self {
        match spelled {
            Spelled::Sha256 {} => Self::Sha256,
            Spelled::Block {} => Self::Block,
        }
    }
}
