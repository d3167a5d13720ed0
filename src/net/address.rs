//! Whether a host is on the public internet, or on the operator's own network.
//!
//! Some addresses are neither, so each question has its own rule, which says no when in doubt.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

/// The public DNS has no names with these endings.
const PRIVATE_SUFFIXES: [&str; 7] = [
    ".localhost",
    ".localdomain",
    ".local",
    ".internal",
    ".lan",
    ".home.arpa",
    ".svc",
];

/// Whether the URL shows, with no look-up, that its host is on the operator's own network.
pub fn has_private_host(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => {
            let name = name.trim_end_matches('.');
            !name.contains('.') || PRIVATE_SUFFIXES.iter().any(|end| name.ends_with(end))
        }
        Some(Host::Ipv4(address)) => is_private(address.into()),
        Some(Host::Ipv6(address)) => is_private(address.into()),
        None => false,
    }
}

/// Whether an address is this machine's, or on a private network.
pub(super) fn is_private(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_private_network = match address {
        IpAddr::V4(address) => {
            // Overlay networks such as Tailscale use the range of carrier-grade NAT.
            let is_overlay = matches!(address.octets(), [100, 64..128, ..]);
            address.is_private() || address.is_link_local() || is_overlay
        }
        IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
    };
    is_private_network || address.is_loopback() || address.is_unspecified()
}

/// Whether an address belongs to the public internet.
pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let reserved = matches!(
        address.octets(),
        [0 | 224..=255, ..] // this network, multicast and future use
            | [100, 64..128, ..] // carrier-grade NAT
            | [168, 63, 129, 16] // Azure's host agent
            | [192, 0, 0, _] // protocol assignments
            | [192, 88, 99, _] // 6to4 relays
            | [198, 18 | 19, ..] // benchmarking
    );
    !(reserved
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 leads to the IPv4 address in the last 32 bits.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            is_public_v4(Ipv4Addr::from_bits(address.to_bits() as u32))
        }
        // Protocol assignments (Teredo among them), documentation and 6to4.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] | [0x2002, ..] => false,
        [0x2000..0x4000, ..] => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_private_only_if_its_name_or_address_shows_it() {
        let private = "localhost gpu-1 GPU.local. a.ns.svc a.ns.svc.cluster.local ip-1.ec2.internal \
            127.0.0.1 0.0.0.0 10.1.2.3 192.168.0.1 100.64.0.1 [::1] [fd00::1] [::ffff:10.0.0.1]";
        let other = "api.openai.com gpu.example.com internal.example.com a.glocal 1.1.1.1 \
            192.0.2.1 [2606:4700::1111]";
        for (hosts, expected) in [(private, true), (other, false)] {
            for host in hosts.split_whitespace() {
                let url = format!("http://{host}").parse().unwrap();
                assert_eq!(has_private_host(&url), expected, "{host}");
            }
        }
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
}
