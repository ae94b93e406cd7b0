//! A catalog's YAML, the schemas in it, and the diagnostics that they give.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    derivant_fuzz::load(text).map(|loaded| loaded.diagnostics.render(false));
});
