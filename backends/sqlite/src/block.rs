//! Compiles one block of SQL, with each error at its place in the user's file.

use crate::database::Database;
use crate::guard::{self, Access, Refusal, Role, Savepoints};
use crate::jsonb;
use crate::parameter::{Parameter, spell};
use crate::program::Query;
use crate::statement::Statement;
use crate::tokens::{self, Kind, Token};
use derivant_catalog::{Code, Diagnostics, Transform, nearest};
use std::ops::Range;
use std::rc::Rc;

pub struct Checker<'a, 'code> {
    pub database: &'a Rc<Database>,
    pub role: Role,
    pub code: &'code Code,
    /// `None` for a migration.
    pub transform: Option<&'a Transform>,
    /// Whether an unknown table or column is worth reporting.
    pub reports_missing: bool,
}

/// The statements that compiled.
#[derive(Default)]
pub struct Block<'code> {
    pub statements: Vec<Compiled<'code>>,
    pub parameters: Vec<Parameter>,
    pub access: Access,
    /// Each parameter as it is spelt, and its index in `parameters`.
    pub spellings: foldhash::HashMap<&'code str, usize>,
}

pub struct Compiled<'code> {
    pub query: Query,
    /// None for a `RELEASE` that was added.
    pub tokens: Vec<Token<'code>>,
    /// Each column's property name, and the parameter that it is.
    pub columns: Vec<(String, Option<usize>)>,
}

struct Problem {
    range: Range<usize>,
    message: String,
    hint: String,
}

impl<'code> Checker<'_, 'code> {
    /// `run` gets each statement before the next is compiled.
    pub fn block(
        &self,
        diagnostics: &mut Diagnostics,
        mut run: impl FnMut(&mut Statement) -> Result<(), String>,
    ) -> Block<'code> {
        let (mut block, mut savepoints) = (Block::default(), Savepoints::default());
        let mut reports_missing = self.reports_missing;
        let mut report = |problem: Problem| {
            diagnostics.error(&self.code.span_of(problem.range), problem.message, problem.hint);
        };
        for tokens in tokens::split(&self.code.text) {
            self.resolve(&tokens, &mut block).into_iter().for_each(&mut report);
            let range = tokens::range_of(&tokens);
            let compiled = self.compile(tokens, &mut block, reports_missing).and_then(|(mut statement, compiled)| {
                savepoints.follow(&compiled.tokens).map_err(|refusal| self.refused(range.clone(), refusal))?;
                let hint = "it fails on an empty database";
                run(&mut statement).map_err(|cause| self.problem(range.clone(), &cause, hint))?;
                Ok(compiled)
            });
            match compiled {
                Ok(compiled) => block.statements.push(compiled),
                Err(problem) => {
                    problem.into_iter().for_each(&mut report);
                    reports_missing &= self.role != Role::Migration;
                }
            }
        }
        for sql in savepoints.releases() {
            let query = Query { sql, range: 0..self.code.text.len(), slots: Vec::new() };
            block.statements.push(Compiled { query, tokens: Vec::new(), columns: Vec::new() });
        }
        block
    }

    /// Adds the parameters that are new to the block.
    fn resolve(&self, tokens: &[Token<'code>], block: &mut Block<'code>) -> Vec<Problem> {
        let (mut problems, mut seen) = (Vec::new(), foldhash::HashSet::default());
        for token in tokens.iter().filter(|token| token.kind == Kind::Parameter && seen.insert(token.text)) {
            // A lone `$` or `:` is for SQLite to refuse.
            if block.spellings.contains_key(token.text) || (token.text.len() == 1 && !token.is("?")) {
                continue;
            }
            let Some(transform) = self.transform else {
                let (cause, hint) = (format!("`{}` has no value", token.text), "a migration has no document to read");
                problems.extend(self.problem(token.range(), &cause, hint));
                continue;
            };
            if token.text.starts_with('?') {
                let (cause, hint) = (format!("`{}` names no field", token.text), "write `$` and a field's name");
                problems.extend(self.problem(token.range(), &cause, hint));
                continue;
            }
            let source = &transform.source.collection;
            match Parameter::resolve(token.text, source) {
                Ok(parameter) => {
                    block.spellings.insert(token.text, block.parameters.len());
                    block.parameters.push(parameter);
                }
                Err(hint) => {
                    let message =
                        format!("{} reads `{}`, which `{}` does not have", self.owner(), token.text, source.name);
                    problems.push(Problem { range: token.range(), message, hint });
                }
            }
        }
        for (at, token) in tokens.iter().enumerate() {
            if let Some(parameter) = block.spellings.get(token.text).map(|&index| &mut block.parameters[index]) {
                parameter.takes_jsonb = parameter.takes_jsonb && jsonb::is_only_looked_into(tokens, at);
            }
        }
        problems
    }

    /// The error is `None` if it follows from one already reported.
    fn compile(
        &self,
        tokens: Vec<Token<'code>>,
        block: &mut Block<'code>,
        reports_missing: bool,
    ) -> Result<(Statement, Compiled<'code>), Option<Problem>> {
        guard::screen(&tokens, self.role).map_err(|(token, refusal)| self.refused(token.range(), refusal))?;
        let (sql, range) = (tokens::text_of(&self.code.text, &tokens), tokens::range_of(&tokens));
        let (prepared, access) = self.database.acting_as(self.role, || Statement::prepare(self.database, &sql));
        let statement = prepared.map_err(|error| {
            let at = self.database.error_offset().map(|offset| range.start + offset);
            let token = at.and_then(|at| tokens.iter().find(|token| token.range().end > at));
            match (access.refusal.clone(), error.to_string()) {
                (Some(refusal), _) => self.refused(token.map_or(range.clone(), Token::range), refusal),
                (None, cause) if !reports_missing && (cause.contains("no such") || cause.contains("has no column")) => {
                    None
                }
                (None, cause) => self.explain(&cause, token, &tokens),
            }
        })?;
        let slots = statement.parameter_names().into_iter().map(|name| block.spellings.get(name.as_str()).copied());
        let slots = slots.collect::<Option<_>>().ok_or(None)?;
        block.access.reads.extend(access.reads);
        block.access.writes.extend(access.writes);
        block.access.reads_history |= access.reads_history;

        let aliases = aliases(&tokens);
        let column = |name: String| match block.spellings.get(name.as_str()) {
            Some(&index) => (block.parameters[index].field.clone(), Some(index)),
            None => {
                let index = aliases.get(&name.to_ascii_lowercase()).and_then(|spelling| block.spellings.get(spelling));
                (name, index.copied())
            }
        };
        let mut columns: Vec<_> = statement.column_names().into_iter().map(column).collect();
        // `$payload AS json` asks for the whole document.
        if let [(name, parameter @ Some(_))] = &mut columns[..]
            && aliases.contains_key(&name.to_ascii_lowercase())
            && name.to_ascii_lowercase().starts_with("json")
        {
            *parameter = None;
        }
        Ok((statement, Compiled { query: Query { sql, range, slots }, tokens, columns }))
    }

    /// Adds a place and a hint to one of SQLite's messages.
    fn explain(&self, cause: &str, token: Option<&Token<'_>>, tokens: &[Token<'_>]) -> Option<Problem> {
        let subject = ["no such table: ", "no such column: ", "has no column named ", "no such function: "]
            .iter()
            .find_map(|lead| cause.split_once(lead))
            .map(|(_, name)| name.rsplit('.').next().unwrap_or(name));
        let named =
            || tokens.iter().find(|token| subject.is_some_and(|name| token.unquoted().eq_ignore_ascii_case(name)));
        let last = || tokens.last().filter(|_| cause == "incomplete input");
        let range = token.or_else(named).or_else(last).map_or_else(|| tokens::range_of(tokens), Token::range);
        let near = |sql: &str| {
            let names = self.database.texts(sql, []).unwrap_or_default();
            nearest(subject?, &names).filter(|name| subject != Some(name)).map(|name| format!("did you mean `{name}`?"))
        };
        let as_parameter = || {
            let source = &self.transform?.source.collection;
            let field = nearest(subject?, source.projections.iter().map(|projection| &projection.field));
            Some(format!("did you mean `{}`?", spell(field.or(subject.filter(|_| source.infers))?)))
        };
        let hint = if cause.contains("no such table") && self.role == Role::Shuffle {
            "a shuffle lambda sees only its record, and no tables".into()
        } else if cause.contains("no such table") {
            near("SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')").unwrap_or(
                "create it in `migrations`; a lambda reads its source through `$field`, with no `FROM`".into(),
            )
        } else if cause.contains("no such function") {
            near("SELECT name FROM pragma_function_list").unwrap_or("only SQLite's built-in functions exist".into())
        } else if subject.is_some() {
            let has_tables = tokens.iter().any(|token| token.is_any(&["FROM", "INTO", "UPDATE", "TABLE", "INDEX"]));
            let columns = "SELECT c.name FROM sqlite_schema t, pragma_table_xinfo(t.name) c WHERE t.type = 'table'";
            let column = near(columns).filter(|_| has_tables);
            column.or_else(as_parameter).unwrap_or("a source's field is written `$field`, and a string `'text'`".into())
        } else if cause == "incomplete input" {
            "the statement ends too soon".into()
        } else if token.is_some_and(|token| token.is_any(&["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE"])) {
            "is a `;` missing before this?".into()
        } else if cause.ends_with("syntax error") {
            "SQLite did not expect this; a name that is a keyword needs double quotes".into()
        } else {
            "SQLite cannot compile this".into()
        };
        self.problem(range, cause, &hint)
    }

    fn refused(&self, range: Range<usize>, refusal: Refusal) -> Option<Problem> {
        self.problem(range, &refusal.message, refusal.hint)
    }

    fn problem(&self, range: Range<usize>, cause: &str, hint: &str) -> Option<Problem> {
        Some(Problem { range, message: format!("in {}: {cause}", self.owner()), hint: hint.into() })
    }

    fn owner(&self) -> String {
        match (self.transform, self.role) {
            (None, _) => "a migration".into(),
            (Some(transform), Role::Shuffle) => format!("the shuffle lambda of transform `{}`", transform.name),
            (Some(transform), _) => format!("transform `{}`", transform.name),
        }
    }
}

/// Each `$parameter AS name` that is a whole column, by its name in lower case.
fn aliases<'code>(tokens: &[Token<'code>]) -> foldhash::HashMap<String, &'code str> {
    let alias = |at: usize| {
        let [before, parameter, after @ ..] = &tokens[at..] else { return None };
        let name = after.get(usize::from(after.first()?.is("AS")))?;
        let starts_column = before.is_any(&["SELECT", "DISTINCT", "ALL", "RETURNING", ","]);
        (starts_column && parameter.kind == Kind::Parameter && matches!(name.kind, Kind::Word | Kind::Quoted))
            .then(|| (name.unquoted().to_ascii_lowercase(), parameter.text))
    };
    (0..tokens.len()).filter_map(alias).collect()
}
