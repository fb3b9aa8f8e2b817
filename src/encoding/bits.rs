//! The bits encoding.
