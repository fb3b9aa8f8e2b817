//! Random rules make the same users as in Redis, who are allowed the same requests.

use crate::differential::{commands_per_round, seed};
use crate::support::Server;

const RULES: &str = "on off nopass resetpass reset >a >b <a #bad sanitize-payload skip-sanitize-payload \
    allkeys resetkeys resetkeys ~a* ~b ~? %R~a* %W~a* %r~* %RW~c* %W~b %~a %X~a \
    allchannels resetchannels resetchannels &a* &b &* \
    allcommands nocommands +@all -@all +@read -@read +@WRITE -@write +@dangerous -@dangerous +@slow -@fast \
    +@pubsub -@connection +@nosuch +get -get +SET -set +copy +mget +sort +eval +config -config +config|get \
    -config|set +config|nosuch +config|get|x +object -object|encoding +select|0 +select|1 -select -select|0 \
    +get| +nosuch (+get (~a* +@all) &a*) (+@all () ~*) clearselectors";
const REQUESTS: &str = "get K,set K v,set K v get,getdel K,exists K K,mget K K,mset K v K v,copy K K,\
    rename K K,lpush K v,lpop K,blpop K K 0,lmove K K left left,bitfield K get u4 0,bitfield K set u4 0 1,\
    sort K store K,zunionstore K 2 K K,zunion 3 K K,xread streams K K 0 0,georadius K 0 0 1 m store K,\
    object encoding K,eval s 1 K,eval_ro s 1 K,watch K,publish K m,spublish K m,subscribe K K,psubscribe K,\
    unsubscribe K,select 0,select 1,config get x,config set x y,config x,auth x,ping,flushall,get,nosuch";
const NAMES: [&str; 6] = ["a", "a*", "abcdefghij", "b", "cc", "dd"];

#[test]
fn random_rules_mean_what_they_mean_to_redis() {
    let (servers, seed) = ([Server::with_shards(2), Server::redis()], seed());
    let [mut ours, mut theirs] = servers.each_ref().map(Server::connect_resp3);
    let mut compare = |request: &str| {
        let (reply, user) = (theirs.call(request), theirs.call("ACL LIST"));
        assert_eq!(ours.call(request), reply, "MINIUM_SEED={seed}: {request}, with {user:?}");
    };
    let mut random = fastrand::Rng::with_seed(seed);
    let (rules, requests): (Vec<_>, Vec<_>) =
        (RULES.split(' ').collect(), REQUESTS.split(',').collect());
    for _ in 0..commands_per_round() / 5 {
        let chosen: Vec<_> =
            (0..random.usize(..5)).map(|_| rules[random.usize(..rules.len())]).collect();
        compare(&format!("ACL SETUSER u {}", chosen.join(" ")));
        compare("ACL GETUSER u");
        compare("ACL LIST");
        for _ in 0..5 {
            let words = requests[random.usize(..requests.len())].split(' ');
            let words = words
                .map(|word| if word == "K" { NAMES[random.usize(..NAMES.len())] } else { word });
            compare(&format!("ACL DRYRUN u {}", words.collect::<Vec<_>>().join(" ")));
        }
    }
}
