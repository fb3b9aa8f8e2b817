//! Splits a line into words, with the quoting that inline commands and redis.conf share.
