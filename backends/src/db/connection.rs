//! The connection trait, which the store shares with the migrations.

pub(crate) use taskbell_migrations::driver::Connection;
