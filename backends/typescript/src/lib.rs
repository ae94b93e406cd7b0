//! Lambdas in TypeScript.
