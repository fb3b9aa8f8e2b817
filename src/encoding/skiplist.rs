//! The skiplist encoding.
