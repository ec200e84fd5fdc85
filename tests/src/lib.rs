//! Code that the integration suite, the fault harness and the test worker share.

pub mod chaos;
pub mod event_log;
pub mod machine;
pub mod process;
pub mod proxy;
pub mod script;
pub mod services;
pub mod sql;
pub mod stack;
