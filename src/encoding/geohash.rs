//! The geohash encoding.
