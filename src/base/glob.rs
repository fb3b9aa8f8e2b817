//! Glob patterns, as KEYS, SCAN and CONFIG GET take them.
