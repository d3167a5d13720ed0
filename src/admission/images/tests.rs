//! The address rule is tested as a function, and downloads against mocks with a rule of their own.

use std::net::TcpListener;

use super::*;
use crate::canonical::{Message, Role};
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
    let error = downloader.inline_all(&mut linking_to(urls)).unwrap_err();
    assert_eq!(error.param.as_deref(), Some("image_url"));
    assert!(
        !error.message.contains("127.0.0"),
        "the URL is part of the prompt"
    );
    error.message.into_owned()
}

#[test]
fn only_public_addresses_pass_the_rule() {
    let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0 \
        223.255.255.255 2606:4700::1111 2001:4860::1 ::ffff:1.1.1.1 64:ff9b::1.1.1.1";
    let other = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.9.9.9 \
        168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 \
        198.18.0.1 198.51.100.1 203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 \
        ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: 3fff::1 \
        fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
    for (addresses, expected) in [(public, true), (other, false)] {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[test]
fn a_redirected_image_becomes_a_data_url() {
    let server = Server::start(vec![
        reply("302 Found\r\nlocation: /moved", ""),
        reply("200 OK\r\ncontent-type: application/octet-stream", PNG),
    ]);
    let mut request = linking_to(&[&format!(" {}/a cat.png#top", server.url)]);
    downloader().inline_all(&mut request).unwrap();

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
