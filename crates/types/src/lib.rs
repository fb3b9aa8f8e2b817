//! The data types, the encodings that they are built from, and the form in which Redis stores them.

pub mod encoding;
pub mod frozen;
pub mod module;
pub mod rdb;
mod tracker;
pub mod value;
