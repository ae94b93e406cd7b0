//! The properties of its document that a function's text shows it to read. The rest need not cross into JavaScript.

use oxc::allocator::Allocator;
use oxc::ast::AstKind;
use oxc::ast::ast::{BindingPattern, Expression, FormalParameters, ObjectPattern, Program, Statement};
use oxc::parser::{ParseOptions, Parser};
use oxc::semantic::{AstNodes, NodeId, SemanticBuilder};
use oxc::span::{GetSpan, SourceType};
use std::collections::BTreeSet;

/// Each is searched for, so with more of them it is quicker to send all.
pub const MOST_NAMES: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Reads {
    Whole,
    Properties(Vec<String>),
}

impl Reads {
    /// `function` is what `toString` gives for it.
    pub fn of(function: &str) -> Self {
        let names = names_read(&format!("({function})")).filter(|names| names.len() <= MOST_NAMES);
        names.map_or(Self::Whole, |names| Self::Properties(names.into_iter().collect()))
    }

    /// What every load of `module` will read. An export that it computes, as from the date, may differ the next time.
    pub fn of_export(module: &str, name: &str, function: &str) -> Self {
        let has_the_name = function.split_once('(').is_some_and(|(head, _)| head.ends_with(&format!(" {name}")));
        let declaration = match has_the_name {
            true => format!("export {function}"),
            false => format!("export const {name} = {function}"),
        };
        if module.contains(&declaration) { Self::of(function) } else { Self::Whole }
    }
}

/// `None` if the function may do anything else with its document.
fn names_read(expression: &str) -> Option<BTreeSet<String>> {
    let allocator = Allocator::default();
    let options = ParseOptions { preserve_parens: false, ..ParseOptions::default() };
    let parsed = Parser::new(&allocator, expression, SourceType::mjs()).with_options(options).parse();
    let parameters = parameters_of(&parsed.program).filter(|_| parsed.diagnostics.is_empty())?;
    let semantic = SemanticBuilder::new().with_build_nodes(true).build(&parsed.program).semantic;
    let nodes = semantic.nodes();
    let reaches_parameters =
        |kind| matches!(kind, AstKind::IdentifierReference(it) if it.name == "arguments" || it.name == "eval");
    if nodes.iter().any(|node| reaches_parameters(node.kind())) {
        return None;
    }
    let doc = match &parameters.items.first()?.pattern {
        BindingPattern::ObjectPattern(pattern) => return names_in(pattern),
        BindingPattern::BindingIdentifier(doc) => doc.name,
        _ => return None,
    };
    // Another variable of that name counts too. It can only add to what is sent.
    let mut names = BTreeSet::new();
    for (id, node) in nodes.iter_enumerated() {
        if matches!(node.kind(), AstKind::IdentifierReference(it) if it.name == doc) {
            names.extend(names_at(id, nodes)?);
        }
    }
    Some(names)
}

fn parameters_of<'a, 'b>(program: &'b Program<'a>) -> Option<&'b FormalParameters<'a>> {
    let [Statement::ExpressionStatement(statement)] = &program.body[..] else { return None };
    match &statement.expression {
        Expression::FunctionExpression(function) => Some(&function.params),
        Expression::ArrowFunctionExpression(function) => Some(&function.params),
        _ => None,
    }
}

fn names_in(pattern: &ObjectPattern<'_>) -> Option<BTreeSet<String>> {
    if pattern.rest.is_some() || pattern.properties.iter().any(|property| property.computed) {
        return None;
    }
    pattern.properties.iter().map(|property| Some(property.key.static_name()?.into_owned())).collect()
}

/// What one mention of the document reads.
fn names_at(mention: NodeId, nodes: &AstNodes<'_>) -> Option<BTreeSet<String>> {
    let name = match nodes.parent_kind(mention) {
        AstKind::VariableDeclarator(variable) => match &variable.id {
            BindingPattern::ObjectPattern(pattern) => return names_in(pattern),
            _ => return None,
        },
        AstKind::StaticMemberExpression(member) => member.property.name.to_string(),
        AstKind::ComputedMemberExpression(member) => match &member.expression {
            Expression::StringLiteral(name) if !name.lone_surrogates => name.value.to_string(),
            _ => return None,
        },
        _ => return None,
    };
    (!is_called(nodes.parent_id(mention), nodes)).then(|| BTreeSet::from([name]))
}

/// A method, such as `hasOwnProperty`, gets the whole document as `this`.
fn is_called(member: NodeId, nodes: &AstNodes<'_>) -> bool {
    let span = nodes.kind(member).span();
    match nodes.parent_kind(member) {
        AstKind::ChainExpression(_) => is_called(nodes.parent_id(member), nodes),
        AstKind::CallExpression(call) => call.callee.span() == span,
        AstKind::TaggedTemplateExpression(_) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_names_its_properties_gets_only_those() {
        for function in [
            "function f({ a, b: { c } = {} }, ctx) { return { a, c }; }",
            "async function* f(doc) { yield doc.a.trim() + await g(doc['b']); }",
            "(doc, ctx, x = doc?.a) => { const { 'b': y } = doc; return [x, y].map(() => doc.a); }",
        ] {
            assert_eq!(Reads::of(function), Reads::Properties(vec!["a".into(), "b".into()]), "{function}");
        }
    }

    #[test]
    fn only_an_export_that_is_written_out_is_known_before_a_load() {
        let (declared, arrow) = ("function f(doc) { return doc.a; }", "(doc) => doc.a");
        let module = format!("export {declared}\nexport const g = {arrow};\nexport const h = Date.now() % 2 ? f : g;");
        for (name, function) in [("f", declared), ("g", arrow)] {
            assert_eq!(Reads::of_export(&module, name, function), Reads::Properties(vec!["a".into()]));
            assert_eq!(Reads::of_export(&module, "h", function), Reads::Whole);
        }
    }

    #[test]
    fn any_other_use_gets_the_whole_document() {
        for function in [
            "(doc) => doc",
            "(doc) => ({ doc })",
            "(doc) => ({ ...doc, a: doc.a })",
            "(doc) => { doc.a = 1; return g(doc); }",
            "(doc) => { const other = doc; return other.a; }",
            "(doc) => { const { a, ...rest } = doc; return rest; }",
            "(doc) => { const { a = doc } = g(); return a; }",
            "(doc) => doc[name]",
            "(doc) => table[doc]",
            "(doc) => 'a' in doc",
            "(doc) => doc.hasOwnProperty('a')",
            "(doc) => (doc?.valueOf)()",
            "(doc) => eval('doc')",
            "({ a, ...rest }) => rest",
            "({ [name]: a }) => a",
            "(...all) => g(...all)",
            "function f({ a }) { return arguments[0]; }",
            "function f(doc) { var doc; return doc; }",
            "function () { [native code] }",
            "method(doc) { return doc; }",
        ] {
            assert_eq!(Reads::of(function), Reads::Whole, "{function}");
        }
    }
}
