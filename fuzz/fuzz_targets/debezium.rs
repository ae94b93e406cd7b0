//! Change events in JSON.
#![no_main]

use derivant_fuzz::Topic;
use std::cell::RefCell;

thread_local!(static TOPIC: RefCell<Topic> = Topic::new("debezium", "").into());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TOPIC.with_borrow_mut(|topic| topic.read(bytes)));
