//! Routing and redirections, against mock nodes.

use crate::DRIVERS;
use crate::mock::{Mock, Request, usual};
use crate::support::{figure, loadgen};

/// The reply to CLUSTER SLOTS that gives these nodes equal ranges.
fn slots(nodes: &[&Mock]) -> String {
    let range = |(index, node): (usize, &&Mock)| {
        let [first, end] = [index, index + 1].map(|index| index * 16384 / nodes.len());
        format!("*3\r\n:{first}\r\n:{}\r\n*2\r\n$0\r\n\r\n:{}\r\n", end - 1, node.address)
    };
    format!("*{}\r\n{}", nodes.len(), String::from_iter(nodes.iter().enumerate().map(range)))
}

fn seed(nodes: &[&Mock]) -> Mock {
    let slots = slots(nodes);
    Mock::answering(move |_, _| Some(slots.clone()))
}

fn names(requests: &[Request]) -> String {
    Vec::from_iter(requests.iter().map(|request| &*request[0])).join(" ")
}

#[test]
fn each_key_is_sent_once_and_to_its_own_node() {
    for shape in ["-c 1", "-c 3 -P 16", "-c 4 -P 5 --threads 2 --io epoll"] {
        let nodes = [Mock::usual(), Mock::usual()];
        let seed = seed(&[&nodes[0], &nodes[1]]);
        let flags = format!("{} --cluster {shape}", seed.flag());
        loadgen(&format!("{flags} -t get -n 1001 -r 1001 --distribution sequential")).exits(0);
        let [mut all, second] = nodes.each_ref().map(Mock::take_requests);
        assert!(all.len() > 400 && second.len() > 400);
        all.extend(second);
        all.sort();
        all.dedup();
        assert_eq!(all.len(), 1001);
        // That tag's slot is 12182.
        loadgen(&format!("{flags} -n 50 -r 1M GET {{foo}}__rand_int__")).exits(0);
        assert_eq!(nodes.each_ref().map(|node| node.take_requests().len()), [0, 50]);
    }
}

#[test]
fn moved_is_remembered_and_can_lead_to_a_new_node() {
    for driver in DRIVERS {
        let new = Mock::usual();
        let moved = format!("-MOVED 12182 127.0.0.1:{}\r\n", new.address);
        let old = Mock::answering(move |_, _| Some(moved.clone()));
        let flags =
            format!("{} --cluster -c 1 -n 20 --json - {driver} GET foo", seed(&[&old]).flag());
        let row = &loadgen(&flags).exits(0).results()[0];
        assert_eq!(["answered", "redirects", "errors"].map(|it| figure(row, it)), [20.0, 1.0, 0.0]);
        assert_eq!([old, new].map(|node| node.take_requests().len()), [1, 20]);
    }
}

#[test]
fn a_transaction_follows_ask_and_tryagain_as_a_whole() {
    let new = Mock::usual();
    let ask = format!("-ASK 1 :{}\r\n", new.address);
    let old = Mock::answering(move |request, before| match &*request[0] {
        "HSET" if before == 1 => Some("-TRYAGAIN later\r\n".into()),
        "HSET" => Some(ask.clone()),
        "EXEC" => Some("-EXECABORT no\r\n".into()),
        _ => usual(request),
    });
    loadgen(&format!("{} --cluster -c 1 -n 2 -w session", seed(&[&old]).flag())).exits(0);
    assert_eq!(old.take_requests().len(), 12);
    assert_eq!(names(&new.take_requests()), ["ASKING MULTI HSET EXPIRE EXEC"; 2].join(" "));
}

#[test]
fn endless_redirections_and_a_server_that_is_no_cluster_end_the_run() {
    let node = Mock::answering(|_, _| Some("-TRYAGAIN later\r\n".into()));
    loadgen(&format!("{} --cluster -c 1 --timeout 300ms GET a", seed(&[&node]).flag())).exits(2);
    loadgen(&format!("{} --cluster GET a", node.flag())).refuses("CLUSTER was refused: TRYAGAIN");
    loadgen(&format!("{} --cluster GET a", Mock::usual().flag())).refuses("names no nodes");
}
