//! Lambdas in SQLite SQL.
