//! The stream_node encoding.
