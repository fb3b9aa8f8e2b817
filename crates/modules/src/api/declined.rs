//! Functions that cannot work here, and say so in the way that the interface provides for.
//!
//! In C's calling conventions the caller clears the arguments, so one function can stand for many.

use crate::ffi::{ERR, OK, Opaque, set_errno};
use std::ffi::{c_int, c_void};

extern "C" fn no_process() -> c_int {
    set_errno(libc::ENOTSUP);
    -1
}

extern "C" fn error() -> c_int {
    set_errno(libc::ENOTSUP);
    ERR
}

extern "C" fn accepted() -> c_int {
    OK
}

extern "C" fn null() -> Opaque {
    Opaque::NULL
}

const NO_PROCESS: Opaque = Opaque(no_process as *mut c_void);
const ERROR: Opaque = Opaque(error as *mut c_void);
const ACCEPTED: Opaque = Opaque(accepted as *mut c_void);
const NULL: Opaque = Opaque(null as *mut c_void);

pub const FUNCTIONS: &[(&str, Opaque)] = &[
    ("Fork", NO_PROCESS),
    ("KillForkChild", ERROR),
    ("ExitFromChild", ERROR),
    ("SendChildHeartbeat", ACCEPTED),
    ("RdbStreamCreateFromFile", NULL),
    ("RdbStreamFree", ACCEPTED),
    ("RdbLoad", ERROR),
    ("RdbSave", ERROR),
    ("RegisterClusterMessageReceiver", ACCEPTED),
    ("SendClusterMessage", ERROR),
    ("GetClientCertificate", NULL),
    // A module's memory is never moved, as under a Redis that was built without jemalloc.
    ("RegisterDefragFunc", ACCEPTED),
    ("RegisterDefragFunc2", ACCEPTED),
    ("RegisterDefragCallbacks", ACCEPTED),
    ("DefragAlloc", NULL),
    ("DefragRedisModuleString", NULL),
    ("DefragValkeyModuleString", NULL),
    ("DefragShouldStop", ERROR),
    ("DefragCursorGet", ERROR),
    ("DefragCursorSet", ERROR),
];
