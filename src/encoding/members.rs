//! The members encoding.
