//! A compiled schema: everything that is worked out once, so that the calls made for each document are quick.

use crate::graph::{Graph, ROOT};
use crate::redact::{Redactor, hidden};
use crate::rules::Rules;
use crate::shape::Envelope;
use crate::unchanged::copy_properties_but;
use crate::validate::{Coupling, Presence, Validator, shape_is_exact};
use crate::{Invalid, Redact, ReduceError, Reduced, SchemaError, Shape, Strategy, explain, lint, reduce};
use derivant_doc::{Id, Tape, Value};
use serde_json::Value as Tree;
use std::sync::OnceLock;

/// A JSON Schema with its `reduce` and `redact` annotations.
///
/// ```
/// use derivant_doc::{Doc, Tape};
/// use derivant_schema::Schema;
/// use serde_json::json;
///
/// let schema = Schema::compile(json!({
///     "type": "object",
///     "reduce": {"strategy": "merge"},
///     "properties": {"cents": {"type": "integer", "reduce": {"strategy": "sum"}}},
/// }))
/// .unwrap();
///
/// let invalid = schema.validate(Doc::from(&json!({"cents": "12,50"})).root()).unwrap_err();
/// assert_eq!(invalid.to_string(), r#"/cents is "12,50", but the schema wants an integer"#);
///
/// let (earlier, later) = (Doc::from(&json!({"cents": 250})), Doc::from(&json!({"cents": 500})));
/// let mut out = Tape::default();
/// let reduced = schema.reduce_full(Some(earlier.root()), later.root(), &mut out).unwrap();
/// assert_eq!(out.get(reduced.id).to_string(), r#"{"cents":750}"#);
/// ```
pub struct Schema {
    json: Tree,
    graph: Graph,
    shape: Shape,
    warnings: Vec<SchemaError>,
    /// Present if the schema says no more than its shape. Most do, and their valid documents then take one pass.
    envelope: Option<Envelope>,
    /// With an envelope, only an invalid document needs it.
    validator: OnceLock<Validator>,
    tombstone_validator: OnceLock<Validator>,
    coupling: OnceLock<Coupling>,
    pub(crate) reductions: Rules<Strategy>,
    redactions: Rules<Redact>,
    reduces: bool,
    root_may_delete: bool,
}

impl Schema {
    /// `bundle` is self-contained: the other files that it refers to sit under `$defs`, each with an `$id`.
    pub fn compile(bundle: Tree) -> Result<Schema, Vec<SchemaError>> {
        let graph = Graph::parse(&bundle)?;
        let shape = Shape::of_graph(&graph);
        let findings = lint::lint(&graph, &shape);
        if !findings.errors.is_empty() {
            return Err(findings.errors);
        }
        Self::assemble(bundle, graph, shape, findings.warnings).map_err(|error| vec![error])
    }

    fn assemble(json: Tree, graph: Graph, shape: Shape, warnings: Vec<SchemaError>) -> Result<Schema, SchemaError> {
        let envelope = shape_is_exact(&graph).then(|| Envelope::new(&shape));
        let validator = match envelope {
            Some(_) => OnceLock::new(),
            None => Validator::new(&graph, ROOT, Presence::AsWritten)?.into(),
        };
        let at_root = || graph.alongside([ROOT]).into_iter().filter_map(|id| graph.nodes[id].reduce.as_ref());
        Ok(Self {
            reduces: at_root().any(|strategy| !matches!(strategy, Strategy::LastWriteWins { .. })),
            root_may_delete: at_root().any(Strategy::deletes),
            reductions: Rules::compile(&graph, |node| node.reduce.clone())?,
            redactions: Rules::compile(&graph, |node| node.redact)?,
            tombstone_validator: OnceLock::new(),
            coupling: OnceLock::new(),
            json,
            graph,
            shape,
            warnings,
            envelope,
            validator,
        })
    }

    pub fn any_object() -> Schema {
        Self::compile(serde_json::json!({"type": "object"})).expect("a sound schema")
    }

    pub fn json(&self) -> &Tree {
        &self.json
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Traps that are not errors, such as a conditional reduction whose `if` lacks `required`.
    pub fn warnings(&self) -> &[SchemaError] {
        &self.warnings
    }

    #[inline]
    pub fn validate(&self, doc: Value<'_>) -> Result<(), Invalid> {
        match &self.envelope {
            Some(envelope) if envelope.contains(doc) => Ok(()),
            _ => self.check(doc, Presence::AsWritten),
        }
    }

    /// The root's properties that decide whether a document is valid. `None` if any may.
    pub fn checked_properties(&self) -> Option<impl Iterator<Item = &str>> {
        let Shape { properties, additional_properties, enumeration, .. } = &self.shape;
        let ignores_others = self.envelope.is_some() && additional_properties.is_none() && enumeration.is_none();
        ignores_others.then(|| properties.keys().map(String::as_str))
    }

    /// For documents that are yet to be given these properties. `None` if the schema says more than its shape.
    pub fn quick_check_without(&self, names: &[&str]) -> Option<QuickCheck> {
        self.envelope.is_some().then(|| QuickCheck(Envelope::new(&self.shape.with_optional(names))))
    }

    /// As [`Schema::validate`], but no property is required, and a closed schema need not allow `_meta`.
    pub fn validate_tombstone(&self, doc: Value<'_>) -> Result<(), Invalid> {
        let outcome = self.check(doc, Presence::Optional);
        if outcome.is_ok() || doc.get("_meta").is_none() {
            return outcome;
        }
        let mut tape = Tape::default();
        let open = tape.open_object();
        copy_properties_but("_meta", doc, &mut tape);
        let id = tape.close_distinct(open);
        self.check(tape.get(id), Presence::Optional)
    }

    pub(crate) fn check(&self, doc: Value<'_>, presence: Presence) -> Result<(), Invalid> {
        let cell = if presence == Presence::AsWritten { &self.validator } else { &self.tombstone_validator };
        // This cannot fail: either the schema has only the simplest keywords, or a validator for it was built at load.
        let validator = cell.get_or_init(|| Validator::new(&self.graph, ROOT, presence).expect("a checked schema"));
        explain::check(validator, doc, &self.redactions)
    }

    #[inline]
    pub fn redacts(&self) -> bool {
        !self.redactions.is_empty()
    }

    /// Writes `doc` with its `redact` annotations applied. Of an invalid document it hides whatever might be meant.
    pub fn redact(&self, doc: Value<'_>, salt: &[u8], out: &mut Tape) -> Id {
        if !self.redacts() {
            return out.copy(doc);
        }
        Redactor { rules: &self.redactions, salt, wary: self.validate(doc).is_err() }.redact(doc, out)
    }

    /// Whether a key's full value can depend on more than its last document.
    #[inline]
    pub fn reduces(&self) -> bool {
        self.reduces
    }

    /// Whether reducing a document twice can differ from reducing it once.
    pub fn counts_twice(&self) -> bool {
        self.reduces && self.reductions.all().any(|strategy| matches!(strategy, Strategy::Sum {} | Strategy::Append {}))
    }

    /// Folds `right` into a key's value. After a delete, the key's next document takes `None` for `left`. The result
    /// is not validated.
    pub fn reduce_full(
        &self,
        left: Option<Value<'_>>,
        right: Value<'_>,
        out: &mut Tape,
    ) -> Result<Reduced, ReduceError> {
        reduce::full(&self.reductions, left, right, out).map_err(|error| {
            let shown = hidden(&self.redactions, right, &error.pointer).unwrap_or(error.pointer);
            ReduceError { pointer: shown.to_string(), problem: error.problem }
        })
    }

    pub(crate) fn coupling(&self) -> &Coupling {
        self.coupling.get_or_init(|| Coupling::of(&self.graph))
    }

    /// Whether `doc` takes a root strategy with `delete: true`.
    #[inline]
    pub(crate) fn deletes_by_annotation(&self, doc: Value<'_>) -> bool {
        let rules = &self.reductions;
        self.root_may_delete && rules.annotations(&rules.root(doc, &mut rules.truth())).any(Strategy::deletes)
    }
}

/// It may refuse a valid document, but never accepts an invalid one.
pub struct QuickCheck(Envelope);

impl QuickCheck {
    #[inline]
    pub fn accepts(&self, doc: Value<'_>) -> bool {
        self.0.contains(doc)
    }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Schema({})", self.json)
    }
}
