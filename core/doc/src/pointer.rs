//! JSON pointers (RFC 6901). A catalog names locations with them, and they are split once so that following one is quick.

use crate::{Kind, Value};
use std::fmt;

/// One step of a pointer: a property name, which may also be an array index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token {
    pub name: String,
    pub index: Option<usize>,
}

impl Token {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), index: name.parse().ok().filter(|index: &usize| index.to_string() == name) }
    }
}

/// The default is the root.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pointer(pub Vec<Token>);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a JSON pointer: it must be empty or start with `/`, and `~` must be followed by 0 or 1")]
pub struct PointerError(pub String);

impl Pointer {
    pub fn from_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(Token::new).collect())
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.iter().cloned().chain([Token::new(name)]).collect())
    }

    /// The properties of the root that these lead into. `None` if one is the root itself.
    pub fn first_names<'a>(pointers: impl IntoIterator<Item = &'a Self>) -> Option<Vec<String>> {
        pointers.into_iter().map(|pointer| Some(pointer.0.first()?.name.clone())).collect()
    }

    #[inline]
    pub fn find<'a>(&self, root: Value<'a>) -> Option<Value<'a>> {
        let mut value = root;
        for token in &self.0 {
            value = match token.index {
                Some(index) if value.kind() == Kind::Array => value.items().nth(index)?,
                _ => value.get(&token.name)?,
            };
        }
        Some(value)
    }
}

impl std::str::FromStr for Pointer {
    type Err = PointerError;

    fn from_str(text: &str) -> Result<Self, PointerError> {
        let bad_escape = text.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1']));
        if bad_escape || !(text.is_empty() || text.starts_with('/')) {
            return Err(PointerError(text.into()));
        }
        Ok(Self(text.split('/').skip(1).map(|name| Token::new(&name.replace("~1", "/").replace("~0", "~"))).collect()))
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|token| write!(formatter, "/{}", token.name.replace('~', "~0").replace('/', "~1")))
    }
}
