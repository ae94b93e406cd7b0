//! Documents posted over HTTP.
