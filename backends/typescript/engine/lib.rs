//! The engine under deno_core. The published `deno_v8` refuses to have both features, but cargo can only add
//! features: here `v8` wins, so that `--features v8` works on top of the default `quickjs`.

#[cfg(all(feature = "quickjs", not(feature = "v8")))]
pub use quickjs::*;
#[cfg(feature = "v8")]
pub use v8::*;
