//! The geo commands.

use crate::support::{Client, Server, at_1_and_4_shards};

/// A client of a server whose key `line` has a place at each whole degree from 10 W to 10 E.
fn on_the_equator(server: &Server) -> Client {
    let mut client = server.connect();
    client.pipeline(&Vec::from_iter((-10..=10).map(|east| format!("GEOADD line {east} 0 {east}"))));
    client
}

#[test]
fn a_place_reads_back_as_the_middle_of_its_cell() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("GEOADD cities 10.75 59.91 oslo -9.14 38.72 lisbon", ":2\r\n");
        let position = client.call("GEOPOS cities oslo nowhere");
        assert_eq!(position.items()[0].texts(), ["10.75000137090683", "59.9099988883888"]);
        assert!(position.items()[1].is_null());
        assert_eq!(client.call("GEOHASH cities lisbon").texts(), ["eycs20b2qe0"]);
        assert_eq!(client.call("GEODIST cities oslo lisbon km").text(), "2738.9713");
    });
}

#[test]
fn a_place_off_the_map_adds_none_of_the_others() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let refusal = "-ERR invalid longitude,latitude pair 0.000000,90.000000\r\n";
        client.check("GEOADD cities 1 1 near 0 90 pole", refusal);
        client.check("EXISTS cities", ":0\r\n");
    });
}

#[test]
fn a_count_keeps_the_nearest_or_the_farthest() {
    at_1_and_4_shards(|server| {
        let mut client = on_the_equator(server);
        let search = "GEOSEARCH line FROMLONLAT 0.2 0 BYBOX 1000 10 km COUNT 3";
        assert_eq!(client.call(search).texts(), ["0", "1", "-1"]);
        assert_eq!(client.call(&format!("{search} DESC")).texts(), ["-4", "4", "-3"]);
    });
}

#[test]
fn a_search_crosses_the_antimeridian() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.check("GEOADD isles 179.9 -17 west -179.8 -17 east 170 -17 far", ":3\r\n");
        assert_eq!(client.call("GEORADIUSBYMEMBER isles west 50 km ASC").texts(), ["west", "east"]);
    });
}

#[test]
fn the_last_target_named_gets_the_result_whatever_its_shard() {
    at_1_and_4_shards(|server| {
        let mut client = on_the_equator(server);
        for target in 0..16 {
            client.check(&format!("GEORADIUS line 0 0 150 km STORE a STORE t{target}"), ":3\r\n");
            client.check(&format!("ZCARD t{target}"), ":3\r\n");
        }
        client.check("GEOSEARCHSTORE t0 line FROMLONLAT 90 0 BYRADIUS 1 km", ":0\r\n");
        client.check("EXISTS a t0", ":0\r\n");
    });
}
