//! The Grafana dashboard and the alert rules ask only for what the server gives.

use crate::support::cluster::Node;
use crate::support::replicas::catch_up;
use crate::support::{Launch, http_get, reserve_port};

const FILES: [&str; 2] = [
    include_str!("../../../scripts/package/grafana-dashboard.json"),
    include_str!("../../../scripts/package/prometheus-alerts.yml"),
];

#[test]
fn every_metric_that_they_name_is_exported() {
    let ports = [(); 3].map(|()| reserve_port());
    let launch = |at: usize| Launch::minium(2).flags(&["--metrics-port", &ports[at].1.to_string()]);
    let flags = ["--appendonly", "yes", "--maxmemory", "1gb", "--miss-ratio-curve", "yes"];
    let primary = launch(0).prompt().flags(&flags).start();
    let (replica, _node) = (launch(1).replica_of(primary.port()).start(), Node::start(launch(2)));
    catch_up(&primary, &replica);
    primary.connect().pipeline(&["SET a 1", "GET a", "LPOP a"]);
    let pages = String::from_iter(ports.iter().map(|(_, port)| http_get(*port, "/metrics")));
    for file in FILES {
        let words = file.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let metrics = Vec::from_iter(
            words.filter(|it| it.starts_with("redis_") || it.starts_with("minium_")),
        );
        assert!(metrics.len() > 10);
        for metric in metrics {
            let has_sample =
                [' ', '{'].iter().any(|next| pages.contains(&format!("\n{metric}{next}")));
            assert!(has_sample, "{metric} is not exported");
        }
    }
}
