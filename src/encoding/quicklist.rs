//! The quicklist encoding.
