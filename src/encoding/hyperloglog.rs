//! The hyperloglog encoding.
