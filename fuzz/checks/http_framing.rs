//! HTTP framing: messages are read the same wherever the bytes are cut, and what we frame is read
//! back as it was.

use keln::net::{
    BodyDecoder, BodyFraming, HEAD_BYTES_MAX, HeadScanner, Malformed, RequestHead, ResponseHead,
    ResponseMode,
};

/// The first byte chooses requests or responses, and the size of the reads.
pub fn check(data: &[u8]) {
    let Some((&choice, wire)) = data.split_first() else {
        return;
    };
    let (responses, read_size) = (choice & 1 == 1, usize::from(choice >> 1) + 1);
    let whole = messages(wire, responses, wire.len().max(1));
    assert_eq!(whole, messages(wire, responses, read_size));
    let read: usize = whole
        .0
        .iter()
        .map(|(head, body)| head.len() + body.len())
        .sum();
    assert!(read <= wire.len(), "framing must never add bytes");

    let head = RequestHead::parse(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let (mode, mut framed) = (ResponseMode::of(&head), Vec::new());
    for piece in wire.chunks(read_size) {
        mode.write_piece(piece, &mut framed);
    }
    mode.write_end(&mut framed);
    let (mut input, mut body) = (&framed[..], Vec::new());
    assert_eq!(
        read_body(BodyFraming::Chunked, &mut input, 7, &mut body),
        Ok(true)
    );
    assert_eq!((&body[..], input.len()), (wire, 0));
}

type Message<'a> = (&'a [u8], Vec<u8>);

/// The heads and bodies on a connection, and what was wrong after them.
fn messages(
    mut wire: &[u8],
    responses: bool,
    read_size: usize,
) -> (Vec<Message<'_>>, Option<Malformed>) {
    let mut found = Vec::new();
    let mut read_all = || {
        while let Some(head) = read_head(&mut wire, read_size)? {
            let framing = match responses {
                true => ResponseHead::parse(head)?.framing,
                false => unambiguous(RequestHead::parse(head)?),
            };
            found.push((head, Vec::new()));
            if !read_body(
                framing,
                &mut wire,
                read_size,
                &mut found.last_mut().unwrap().1,
            )? {
                break;
            }
        }
        Ok(())
    };
    let malformed = read_all().err();
    (found, malformed)
}

fn unambiguous(head: RequestHead) -> BodyFraming {
    let count = |name| head.parts.headers.get_all(name).iter().count();
    assert!(count("content-length") + count("transfer-encoding") <= 1);
    assert_ne!(head.framing, BodyFraming::UntilClose);
    head.framing
}

fn read_head<'a>(wire: &mut &'a [u8], read_size: usize) -> Result<Option<&'a [u8]>, Malformed> {
    let (mut scanner, all) = (HeadScanner::default(), *wire);
    for arrived in (0..all.len()).step_by(read_size).chain([all.len()]) {
        if let Some((head, len)) = scanner.scan(&all[..arrived])? {
            assert!(len <= HEAD_BYTES_MAX && head.ends_with(b"\r\n\r\n"));
            *wire = &all[len..];
            return Ok(Some(head));
        }
    }
    Ok(None)
}

/// True if the body came to its end.
fn read_body(
    framing: BodyFraming,
    wire: &mut &[u8],
    read_size: usize,
    body: &mut Vec<u8>,
) -> Result<bool, Malformed> {
    let mut decoder = BodyDecoder::new(framing);
    while !decoder.is_done() && !wire.is_empty() {
        let len = wire.len().min(read_size);
        let mut read = &wire[..len];
        while let Some(run) = decoder.next(&mut read, read_size / 2 + 1)? {
            assert!(!run.is_empty());
            body.extend_from_slice(run);
        }
        *wire = &wire[len - read.len()..];
    }
    if let (BodyFraming::Length(len), true) = (framing, decoder.is_done()) {
        assert_eq!(body.len() as u64, len);
    }
    Ok(decoder.is_done())
}
