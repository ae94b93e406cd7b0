//! Topic formats and users' files, read as documents.
