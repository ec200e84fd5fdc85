//! The examples are the programs in `src/bin`. This crate only has the manual's code compiled.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/sdk.md")]
mod sdk {}
