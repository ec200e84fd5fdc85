//! The examples are the programs in `src/bin`. This library only compiles the documentation's code
//! samples as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../README.zh-CN.md")]
mod readme_in_chinese {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/schedules.md")]
mod schedules {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/sharding.md")]
mod sharding {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/controls.md")]
mod controls {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/sdk.md")]
mod sdk {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/steps.md")]
mod steps {}
