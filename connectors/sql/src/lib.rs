//! Materializations to PostgreSQL and SQLite.
