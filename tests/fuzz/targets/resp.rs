//! Requests read the same however their bytes are cut up on the way, and one that is too large
//! before AUTH stays so as more of it arrives.

#![no_main]

use minium_base::resp::{Inbox, ProtocolError, Requests, check_unauthenticated};

const LONGEST_BULK: usize = 1 << 20;

type Read = (Vec<Vec<Vec<u8>>>, Option<ProtocolError>);

fn drain(requests: &mut Requests, read: &mut Read) {
    loop {
        match requests.next(LONGEST_BULK) {
            Ok(Some(at)) => read.0.push(requests.words(at).iter().map(|it| it.to_vec()).collect()),
            Ok(None) => return,
            Err(error) => return read.1 = Some(error),
        }
    }
}

fn in_pieces(bytes: &[u8], size: usize) -> Read {
    let (mut inbox, mut requests, mut read) =
        (Inbox::default(), Requests::default(), Read::default());
    for piece in bytes.chunks(size) {
        inbox.push(piece);
        while let Some(len) = inbox.first_len(LONGEST_BULK).unwrap_or(Some(inbox.len())) {
            inbox.hand_over(len, &mut requests);
            drain(&mut requests, &mut read);
            if read.1.is_some() {
                return read;
            }
            inbox.give_back(&requests);
            requests.clear();
        }
    }
    read
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, bytes @ ..] = input else { return };
    let (mut requests, mut whole) = (Requests::default(), Read::default());
    requests.load(bytes);
    drain(&mut requests, &mut whole);
    assert_eq!(in_pieces(bytes, usize::from(*size) + 1), whole);

    let start = &bytes[..bytes.len().min(usize::from(*size))];
    assert!(check_unauthenticated(start).is_ok() || check_unauthenticated(bytes).is_err());
    _ = whole.1.map(|error| error.text());
});
