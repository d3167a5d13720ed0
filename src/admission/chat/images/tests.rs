//! These downloads go to mocks, with an address rule of their own.

use std::net::{Ipv4Addr, TcpListener};

use super::*;
use crate::canonical::{ErrorCode, FieldNames, Message, Role};
use crate::net::fetch::mock::{Server, reply};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

fn linking_to(urls: &[&str]) -> Request {
    let image = |url: &&str| {
        Part::Image(Image::Remote {
            url: Text::encode(url),
            detail: Some("low".into()),
        })
    };
    Request::new("m", vec![Message::new(Role::User, urls.iter().map(image))])
}

fn downloader() -> Downloader {
    Downloader::new(
        |address| address == Ipv4Addr::LOCALHOST,
        20,
        Duration::from_secs(60),
    )
}

fn refusal(downloader: Downloader, urls: &[&str]) -> String {
    let error = inline_all(&mut linking_to(urls), downloader, &mut |_| Ok(())).unwrap_err();
    assert_eq!(error.param.as_deref(), Some(FieldNames::CANONICAL.image));
    assert!(
        !error.message.contains("127.0.0"),
        "the URL is part of the prompt"
    );
    error.message.into_owned()
}

#[test]
fn a_redirected_image_becomes_a_data_url() {
    let server = Server::start(vec![
        reply("302 Found\r\nlocation: /moved", ""),
        reply("200 OK\r\ncontent-type: application/octet-stream", PNG),
    ]);
    let mut request = linking_to(&[&format!(" {}/a cat.png#top", server.url)]);
    inline_all(&mut request, downloader(), &mut |_| Ok(())).unwrap();

    let inline = Image::Inline {
        url: "data:image/png;base64,iVBORw0KGgo=".into(),
        detail: Some("low".into()),
    };
    assert_eq!(request.images().collect::<Vec<_>>(), [&inline]);
    assert!(server.requests()[0].starts_with("GET /a%20cat.png HTTP/1.1"));
}

#[test]
fn the_rule_applies_after_dns_and_on_each_redirect() {
    let barred = Server::start_on("127.0.0.2", vec![reply("200 OK", PNG)]);
    let redirect = reply(&format!("307 Moved\r\nlocation: {}", barred.url), "");
    let permitted = Server::start(vec![redirect, reply("200 OK", PNG)]);
    assert!(refusal(downloader(), &[&barred.url]).contains("no public address"));
    assert!(refusal(downloader(), &[&permitted.url]).contains("no public address"));
    assert!(barred.requests().is_empty());

    let permits_nothing = Downloader::new(|_| false, 20, Duration::from_secs(60));
    let by_name = permitted.url.replace("127.0.0.1", "localhost");
    assert!(refusal(permits_nothing, &[&by_name]).contains("no public address"));
    assert_eq!(permitted.requests().len(), 1);
}

#[test]
fn each_failure_names_its_cause() {
    let again = reply("302 Found\r\nlocation: /again", "");
    for (replies, cause) in [
        (vec![reply("404 Not Found", PNG)], "HTTP 404"),
        (vec![reply("200 OK", "<html>")], "not a PNG"),
        (vec![reply("200 OK", PNG.repeat(3))], "exceed"),
        (vec![again; 6], "redirects"),
        (
            vec![b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nGIF8".to_vec()],
            "connection",
        ),
    ] {
        let message = refusal(downloader(), &[&Server::start(replies).url]);
        assert!(message.contains(cause), "{message}");
    }
    assert!(refusal(downloader(), &["file:///cat.png"]).contains("not a valid"));
}

#[test]
fn size_count_and_time_are_bounded_for_the_whole_request() {
    let server = Server::start(vec![reply("200 OK", PNG); 3]);
    assert!(refusal(downloader(), &[server.url.as_str(); IMAGES_MAX + 1]).contains("at most"));
    assert!(server.requests().is_empty());
    assert!(refusal(downloader(), &[server.url.as_str(); 3]).starts_with("Image 3 "));

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let hurried = Downloader::new(|_| true, 20, Duration::from_millis(50));
    let url = format!("http://{}", silent.local_addr().unwrap());
    assert!(refusal(hurried, &[&url]).contains("took more than"));
}

#[test]
fn memory_is_reserved_while_an_image_arrives() {
    let image = [PNG, &[0; 1 << 20]].concat();
    let server = Server::start(vec![reply("200 OK", image); 2]);
    let download = |room: usize| {
        let (mut request, mut reserved) = (linking_to(&[&server.url]), 0);
        let downloader =
            Downloader::new(|it| it.is_loopback(), usize::MAX, Duration::from_secs(60));
        let result = inline_all(&mut request, downloader, &mut |bytes| {
            reserved = bytes;
            (bytes <= room).then_some(()).ok_or_else(Error::overloaded)
        });
        (result.map_err(|error| error.code), reserved)
    };

    assert!(matches!(download(usize::MAX), (Ok(()), 3_000_000..)));
    assert!(matches!(
        download(500_000),
        (Err(ErrorCode::Overloaded), ..1_000_000)
    ));
}
