//! Directives: their table, redis.conf and the command line.
