//! Fetches a request's remote images, so that no engine opens a client's URL.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::admission::kind::Reserve;
use crate::canonical::{Error, Image, Part, Request};
use crate::json::Text;
use crate::net::download::{DownloadError, Downloader};

const IMAGES_MAX: usize = 16;
/// All of a request's remote images together may be this large.
pub const DOWNLOAD_BYTES_MAX: usize = 20 << 20;
/// All of a request's remote images together may take this long.
pub const DOWNLOAD_WAIT_MAX: Duration = Duration::from_secs(20);
/// An image is held in a buffer that has room to grow, and then in base64, which is a third larger.
const IMAGE_COPIES: usize = 4;

pub fn links(request: &Request) -> usize {
    let is_remote = |image: &&Image| matches!(image, Image::Remote { .. });
    request.images().filter(is_remote).count()
}

/// Replaces every remote image with a `data:` URL. It blocks.
pub fn inline_all(
    request: &mut Request,
    mut downloader: Downloader,
    reserve: &mut Reserve,
) -> Result<(), Error> {
    let field = request.names.image;
    if links(request) > IMAGES_MAX {
        let message = format!(
            "A request can link to at most {IMAGES_MAX} images. Send the others as data: URLs."
        );
        return Err(Error::invalid(field, message));
    }
    let parts = request.messages.iter_mut().flat_map(|it| &mut it.content);
    let images = parts.filter(|part| matches!(part, Part::Image(_)));
    for (number, part) in (1..).zip(images) {
        let Part::Image(Image::Remote { url, detail }) = part else {
            continue;
        };
        let refusal = |why: &dyn std::fmt::Display| {
            let message = format!(
                "Image {number} could not be fetched: {why}. You can send it as a data: URL instead."
            );
            Error::invalid(field, message)
        };
        let has_room = &mut |total| reserve(IMAGE_COPIES * total).is_ok();
        let file = match downloader.get(&url.decode(), has_room) {
            Ok(file) => file,
            Err(DownloadError::NoRoom) => return Err(Error::overloaded()),
            Err(DownloadError::TooSlow) => {
                let seconds = DOWNLOAD_WAIT_MAX.as_secs();
                let why = format!("the request's images took more than {seconds} seconds");
                return Err(refusal(&why));
            }
            Err(DownloadError::TooLarge) => {
                let why = format!(
                    "the request's images exceed {} MiB",
                    DOWNLOAD_BYTES_MAX >> 20
                );
                return Err(refusal(&why));
            }
            Err(why) => return Err(refusal(&why)),
        };
        let url =
            data_url(&file).ok_or_else(|| refusal(&"it is not a PNG, JPEG, GIF or WebP file"))?;
        let detail = detail.take();
        *part = Part::Image(Image::Inline { url, detail });
    }
    Ok(())
}

fn data_url(image: &[u8]) -> Option<Text> {
    let mut url = format!("data:{};base64,", media_type(image)?);
    url.reserve_exact(image.len().div_ceil(3) * 4);
    BASE64.encode_string(image, &mut url);
    // Nothing in such a URL needs escaping.
    Text::from_parsed(url.into())
}

/// The bytes decide, since servers often label images wrongly.
fn media_type(image: &[u8]) -> Option<&'static str> {
    let has = |at: usize, mark: &[u8]| image.get(at..).is_some_and(|it| it.starts_with(mark));
    match () {
        () if has(0, b"\x89PNG") => Some("image/png"),
        () if has(0, b"\xff\xd8\xff") => Some("image/jpeg"),
        () if has(0, b"GIF8") => Some("image/gif"),
        () if has(0, b"RIFF") && has(8, b"WEBP") => Some("image/webp"),
        () => None,
    }
}

#[cfg(test)]
mod tests;
