//! JSON Schema validation, static shape, reduction and inference.

pub struct Schema;

#[derive(Clone)]
pub struct Shape;
