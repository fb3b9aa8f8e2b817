//! What a module may know of the cluster.

use super::calls::ask;
use super::notifications::lasting;
use crate::ffi::{Array, Buffer, ERR, OK, Opaque, Out, exports, put};
use crate::interface::{Call, host};
use crate::memory::{self, Free};
use crate::string::Str;
use minium_base::slots::slot_of;
use std::ffi::{c_int, c_uint};
use std::sync::LazyLock;

const ID_LEN: usize = 40;
const SLOTS: usize = 16384;

/// The fields of each line of CLUSTER NODES.
fn nodes() -> Vec<Vec<String>> {
    let reply =
        host().config().cluster_enabled.then(|| ask(&Call::plain(&[b"CLUSTER", b"NODES"], 0)));
    let text = reply
        .flatten()
        .and_then(|it| it.string().map(|it| String::from_utf8_lossy(it).into_owned()));
    let lines = text.iter().flat_map(|text| text.lines());
    lines
        .map(|line| Vec::from_iter(line.split(' ').map(String::from)))
        .filter(|it| it.len() > 3)
        .collect()
}

fn has_flag(node: &[String], flag: &str) -> bool {
    node[2].split(',').any(|own| own == flag)
}

extern "C" fn GetMyClusterID() -> Buffer {
    let own = nodes().into_iter().find(|node| has_flag(node, "myself"));
    own.map_or(Buffer::NULL, |node| Buffer::of(lasting(format!("{}\0", node[0])).as_bytes()))
}

extern "C" fn GetClusterSize() -> usize {
    nodes().len()
}

extern "C" fn GetClusterNodesList(_: Opaque, count: Out<'_, usize>) -> Opaque {
    let settled =
        nodes().into_iter().filter(|it| !has_flag(it, "handshake") && !has_flag(it, "noaddr"));
    let mut ids = Vec::from_iter(settled.map(|node| memory::copy_of(node[0].as_bytes())));
    put(count, ids.len());
    ids.push(Opaque::NULL);
    if ids.len() == 1 { Opaque::NULL } else { memory::copy_of(&ids) }
}

extern "C" fn FreeClusterNodesList(ids: Array<Opaque>) {
    ids.until(size_of::<Opaque>(), |id| id.is_null()).into_iter().for_each(|id| Free(*id));
    Free(ids.opaque());
}

extern "C" fn GetClusterNodeInfo(
    _: Opaque,
    id: Buffer,
    ip: Buffer,
    primary: Buffer,
    port: Out<'_, c_int>,
    flags: Out<'_, c_int>,
) -> c_int {
    let Some(node) = nodes().into_iter().find(|node| node[0].as_bytes() == id.take(ID_LEN)) else {
        return ERR;
    };
    let address = node[1].split('@').next().and_then(|it| it.rsplit_once(':')).unwrap_or_default();
    for (out, text, len) in
        [(ip, address.0, 46), (primary, node[3].trim_start_matches('-'), ID_LEN)]
    {
        let mut bytes = text.bytes();
        out.fill(if out.opaque().is_null() { 0 } else { len }, || bytes.next().unwrap_or(0));
    }
    put(port, address.1.parse().unwrap_or(0));
    let names = (0..).zip(["myself", "master", "slave", "fail?", "fail", "nofailover"]);
    put(flags, names.map(|(bit, name)| c_int::from(has_flag(&node, name)) << bit).sum());
    OK
}

extern "C" fn ClusterKeySlot(key: Str) -> c_uint {
    slot_of(&key).into()
}

extern "C" fn ClusterCanonicalKeyNameInSlot(slot: c_uint) -> Buffer {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let (mut names, mut missing) = (vec![String::new(); SLOTS], SLOTS);
        for name in (0u32..).map(|number| format!("{number:x}")) {
            let own = &mut names[usize::from(slot_of(name.as_bytes()))];
            if own.is_empty() {
                (*own, missing) = (name + "\0", missing - 1);
            }
            if missing == 0 {
                break;
            }
        }
        names
    });
    NAMES.get(slot as usize).map_or(Buffer::NULL, |name| Buffer::of(name.as_bytes()))
}

exports![
    GetMyClusterID,
    GetClusterSize,
    GetClusterNodesList,
    FreeClusterNodesList,
    GetClusterNodeInfo,
    ClusterKeySlot,
    ClusterCanonicalKeyNameInSlot,
];
