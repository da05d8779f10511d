//! Any bytes get the same answers from a connection, whole or in pieces.
#![no_main]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/harness/in_process.rs"]
mod in_process;

use std::cell::RefCell;

use carom::edge::serving::{Connection, Context, Freshness, Layers, Wait};
use carom::http::response::Prepared;

thread_local!(static CORE: RefCell<in_process::Core> = RefCell::new(in_process::Core::new(4, &[])));

fn answers(input: &[u8], piece_len: usize, expects_proxy_header: bool, cx: &mut Context) -> Vec<u8> {
    let (mut connection, mut all) =
        (Connection::new(0, Layers { proxy_header: expects_proxy_header, tls: false }), Vec::new());
    for piece in input.chunks(piece_len) {
        connection.receive(piece, cx);
        loop {
            match (connection.take_output(cx), connection.take_wait(true)) {
                (None, None) => break,
                (output, wait) => {
                    match wait {
                        Some(Wait::Feed) => connection.end_feed_wait(Freshness::Confirmed, cx),
                        Some(Wait::Writer | Wait::Visit) => {
                            // The request comes back as the answer, so that what would be forwarded is compared too.
                            let echo = Prepared::new(200, &[], connection.take_proxy_request(cx).0);
                            connection.end_writer_wait(&echo, false, cx);
                        }
                        Some(Wait::Fetch(_)) => unreachable!("the table is in memory"),
                        None => {}
                    }
                    if let Some(output) = output {
                        all.extend_from_slice(&output);
                        cx.buffers.give_back(output);
                        connection.sent(cx);
                    }
                }
            }
        }
    }
    connection.release(cx);
    all
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, input)) = data.split_first() else { return };
    CORE.with_borrow_mut(|core| {
        core.shared.read_barrier.set_open(true);
        let [whole, split] = [usize::MAX, 1 + usize::from(choice >> 1)]
            .map(|len| answers(input, len, choice & 1 == 1, &mut core.context));
        assert_eq!(whole.escape_ascii().to_string(), split.escape_ascii().to_string());
    });
});
