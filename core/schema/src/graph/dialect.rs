//! The keywords of the dialect, which mixes drafts 2019-09 and 2020-12, and what each one takes.

use crate::error::{below, suggest};
use crate::{SchemaError, Types, format};
use regex::Regex;
use serde_json::{Map, Value as Tree};

/// How a subschema applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Ref,
    AllOf,
    AnyOf,
    OneOf,
    Not,
    If,
    Then,
    Else,
    Dependent,
    Property,
    Pattern,
    Additional,
    UnevaluatedProperties,
    PropertyNames,
    Tuple,
    Items,
    Contains,
    UnevaluatedItems,
    /// Holds a schema without applying it.
    Definition,
}

impl Via {
    /// Whether the subschema applies to the same value as its parent.
    pub fn in_place(self) -> bool {
        use Via::*;
        matches!(self, Ref | AllOf | AnyOf | OneOf | Not | If | Then | Else | Dependent)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holds {
    One,
    List,
    Named,
}

/// The first entry for a [`Via`] is its spelling in draft 2020-12.
pub(crate) const APPLICATORS: [(&str, Via, Holds); 21] = [
    ("allOf", Via::AllOf, Holds::List),
    ("anyOf", Via::AnyOf, Holds::List),
    ("oneOf", Via::OneOf, Holds::List),
    ("not", Via::Not, Holds::One),
    ("if", Via::If, Holds::One),
    ("then", Via::Then, Holds::One),
    ("else", Via::Else, Holds::One),
    ("dependentSchemas", Via::Dependent, Holds::Named),
    ("properties", Via::Property, Holds::Named),
    ("patternProperties", Via::Pattern, Holds::Named),
    ("additionalProperties", Via::Additional, Holds::One),
    ("unevaluatedProperties", Via::UnevaluatedProperties, Holds::One),
    ("propertyNames", Via::PropertyNames, Holds::One),
    ("prefixItems", Via::Tuple, Holds::List),
    ("items", Via::Items, Holds::One),
    ("additionalItems", Via::Items, Holds::One),
    ("contains", Via::Contains, Holds::One),
    ("unevaluatedItems", Via::UnevaluatedItems, Holds::One),
    ("$defs", Via::Definition, Holds::Named),
    ("definitions", Via::Definition, Holds::Named),
    ("contentSchema", Via::Definition, Holds::One),
];

/// What `keyword` means in `schema`, if it holds subschemas.
pub(crate) fn applicator(keyword: &str, schema: &Map<String, Tree>) -> Option<(Via, Holds)> {
    let items = schema.get("items");
    let listed = items.is_some_and(Tree::is_array);
    match keyword {
        "items" if listed => Some((Via::Tuple, Holds::List)),
        "additionalItems" if !listed && (items.is_some() || !schema.contains_key("prefixItems")) => {
            Some((Via::Definition, Holds::One))
        }
        _ => APPLICATORS.iter().find(|(known, ..)| *known == keyword).map(|(_, via, holds)| (*via, *holds)),
    }
}

/// The name, pointer and text of each subschema in `value`, which is at `pointer`. `None` if it has the wrong form.
pub(crate) fn subschemas<'a>(holds: Holds, value: &'a Tree, pointer: &str) -> Option<Vec<(String, String, &'a Tree)>> {
    let entry = |name: String, schema| (name.clone(), below(pointer, &name), schema);
    Some(match holds {
        Holds::One => vec![(String::new(), pointer.into(), value)],
        Holds::List => value.as_array()?.iter().enumerate().map(|(at, item)| entry(at.to_string(), item)).collect(),
        Holds::Named => value.as_object()?.iter().map(|(name, schema)| entry(name.clone(), schema)).collect(),
    })
}

#[derive(Clone, Copy)]
enum Takes {
    Anything,
    Boolean,
    Count,
    Format,
    List,
    Names,
    NamesByName,
    Number,
    NumericString,
    Pattern,
    Positive,
    Text,
    Type,
}

const ASSERTIONS: [(&str, Takes); 23] = [
    ("type", Takes::Type),
    ("const", Takes::Anything),
    ("enum", Takes::List),
    ("minimum", Takes::Number),
    ("maximum", Takes::Number),
    ("exclusiveMinimum", Takes::Number),
    ("exclusiveMaximum", Takes::Number),
    ("multipleOf", Takes::Positive),
    ("minLength", Takes::Count),
    ("maxLength", Takes::Count),
    ("pattern", Takes::Pattern),
    ("format", Takes::Format),
    ("x-str-minimum", Takes::NumericString),
    ("x-str-maximum", Takes::NumericString),
    ("minItems", Takes::Count),
    ("maxItems", Takes::Count),
    ("minContains", Takes::Count),
    ("maxContains", Takes::Count),
    ("uniqueItems", Takes::Boolean),
    ("minProperties", Takes::Count),
    ("maxProperties", Takes::Count),
    ("required", Takes::Names),
    ("dependentRequired", Takes::NamesByName),
];

const OTHERS: [(&str, Takes); 29] = [
    ("$anchor", Takes::Text),
    ("$comment", Takes::Anything),
    ("$dynamicAnchor", Takes::Text),
    ("$dynamicRef", Takes::Text),
    ("$id", Takes::Text),
    ("$recursiveAnchor", Takes::Boolean),
    ("$recursiveRef", Takes::Text),
    ("$ref", Takes::Text),
    ("$schema", Takes::Text),
    ("$vocabulary", Takes::Anything),
    ("advanced", Takes::Anything),
    ("airbyte_secret", Takes::Anything),
    ("contentEncoding", Takes::Text),
    ("contentMediaType", Takes::Text),
    ("default", Takes::Anything),
    ("deprecated", Takes::Boolean),
    ("description", Takes::Text),
    ("discriminator", Takes::Anything),
    ("example", Takes::Anything),
    ("examples", Takes::Anything),
    ("multiline", Takes::Anything),
    ("nullable", Takes::Boolean),
    ("order", Takes::Anything),
    ("readOnly", Takes::Boolean),
    ("redact", Takes::Anything),
    ("reduce", Takes::Anything),
    ("secret", Takes::Anything),
    ("title", Takes::Text),
    ("writeOnly", Takes::Boolean),
];

pub(crate) fn is_assertion(keyword: &str) -> bool {
    ASSERTIONS.iter().any(|(known, _)| *known == keyword)
}

/// Checks a keyword that holds no subschema, and gives its value as the validator wants it.
pub(crate) fn normalize(keyword: &str, value: &Tree, pointer: &str) -> Result<Tree, SchemaError> {
    let known = || ASSERTIONS.into_iter().chain(OTHERS);
    let Some((_, takes)) = known().find(|(name, _)| *name == keyword) else {
        if keyword.starts_with("x-") || keyword.starts_with("X-") {
            return Ok(value.clone());
        }
        let keywords = known().map(|(name, _)| name).chain(APPLICATORS.map(|(name, ..)| name));
        let otherwise = "a field belongs under `properties`, and a keyword of your own must start with `x-`";
        let message = format!("`{keyword}` is not a schema keyword");
        return Err(SchemaError::new(pointer, message, suggest(keyword, keywords, otherwise)));
    };
    let keep_if = |sound: bool| sound.then(|| value.clone());
    let (normal, wanted, example) = match takes {
        Takes::Anything => return Ok(value.clone()),
        Takes::Type => return type_names(value, pointer),
        Takes::Boolean => (keep_if(value.is_boolean()), "true or false", "true"),
        Takes::Count => {
            let count = value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
            (count.map(|count| (count as u64).into()), "a whole number, 0 or more", "1")
        }
        Takes::Format => (value.as_str().map(|name| format_name(name, pointer)).transpose()?, "a name", "date-time"),
        Takes::List => (keep_if(value.is_array()), "a list", "[red, green]"),
        Takes::Names => (names(value), "a list of property names, beside `properties`", "[id]"),
        Takes::NamesByName => {
            let entry = |(name, list): (&String, &Tree)| Some((name.clone(), names(list)?));
            let lists = value.as_object().and_then(|lists| lists.iter().map(entry).collect::<Option<Tree>>());
            (lists, "a list of names for each property", "{card: [address]}")
        }
        Takes::Number => (keep_if(value.is_number()), "a number", "0"),
        Takes::NumericString => {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            (format::decimal(&text).map(|_| text.into()), "a number in a string", "\"100\"")
        }
        Takes::Pattern => {
            value.as_str().map(|source| pattern(source, pointer)).transpose()?;
            (keep_if(value.is_string()), "a regular expression", "\"^[a-z]+$\"")
        }
        Takes::Positive => (keep_if(value.as_f64().is_some_and(|number| number > 0.0)), "a number above 0", "5"),
        Takes::Text => (keep_if(value.is_string()), "a string", "\"...\""),
    };
    normal.ok_or_else(|| {
        SchemaError::new(pointer, format!("`{keyword}` takes {wanted}"), format!("for example, `{keyword}: {example}`"))
    })
}

fn names(list: &Tree) -> Option<Tree> {
    let mut names: Vec<&str> = list.as_array()?.iter().map(Tree::as_str).collect::<Option<_>>()?;
    let mut seen = foldhash::HashSet::default();
    names.retain(|name| seen.insert(*name));
    Some(names.into())
}

fn format_name(name: &str, pointer: &str) -> Result<Tree, SchemaError> {
    format::canonical(name).map(Tree::from).ok_or_else(|| {
        let all = format!("the formats are {}", format::names().collect::<Vec<_>>().join(", "));
        SchemaError::new(pointer, format!("`{name}` is not a known format"), suggest(name, format::names(), &all))
    })
}

fn type_names(value: &Tree, pointer: &str) -> Result<Tree, SchemaError> {
    let all = "the types are array, boolean, integer, null, number, object and string";
    let mut types = Types::NONE;
    for entry in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        // YAML reads a bare `null` as the value, where its author means the type.
        let name = entry.as_str().map_or_else(|| entry.to_string(), String::from);
        let candidates = Types::NAMED.map(|(name, _)| name);
        let hint = || match candidates.iter().find(|known| known.starts_with(&name)) {
            Some(known) => format!("did you mean `{known}`?"),
            None => suggest(&name, candidates, all),
        };
        let unknown = || SchemaError::new(pointer, format!("`{name}` is not a type"), hint());
        types = types | Types::from_name(&name).ok_or_else(unknown)?;
    }
    if types.is_empty() {
        return Err(SchemaError::new(pointer, "`type` lists no type", all));
    }
    Ok(types.names().into())
}

pub(crate) fn pattern(source: &str, pointer: &str) -> Result<Regex, SchemaError> {
    let translated = jsonschema_regex::to_standard_regex(source).ok();
    translated.and_then(|translated| Regex::new(&translated).ok()).ok_or_else(|| {
        let message = format!("`{source}` is not a supported regular expression");
        SchemaError::new(pointer, message, "check its brackets; look-around and back-references are not supported")
    })
}
