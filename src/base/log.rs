//! The server log.
