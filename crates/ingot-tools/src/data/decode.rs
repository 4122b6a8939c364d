//! From a picture's file to its pixels, the right way up.

use std::error::Error;
use std::fs;
use std::io::Cursor;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::file::cannot_read;

type Decoded = Result<(DynamicImage, Orientation), Box<dyn Error>>;

/// The content decides the format, whatever the file's name.
pub(super) fn decode(path: &Path) -> ingot::Result<DynamicImage> {
    let bytes = fs::read(path).map_err(|error| cannot_read(path, error))?;
    let decoded = match image::guess_format(&bytes) {
        Ok(ImageFormat::Jpeg) => {
            jpeg(&bytes).map_err(|error| format!("the JPEG is cut short or damaged ({error})").into())
        }
        Ok(format) if format.reading_enabled() => other(&bytes, format),
        _ => Err("it is not a JPEG, PNG, BMP, WebP or PNM picture".into()),
    };
    let (mut picture, orientation) = decoded.map_err(|error| cannot_read(path, error))?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

fn other(bytes: &[u8], format: ImageFormat) -> Decoded {
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    Ok((DynamicImage::from_decoder(decoder)?, orientation))
}

/// `image` would fill in whatever is missing or damaged with grey. Only the headers may be sloppy, as many are.
fn jpeg(bytes: &[u8]) -> Decoded {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let options = options.jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers()?;
    decoder.set_options(options.set_strict_mode(true));
    let (width, height) = decoder.dimensions().unwrap_or_default();
    Limits::default().reserve(3 * width as u64 * height as u64)?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    let pixels =
        RgbImage::from_raw(width as u32, height as u32, decoder.decode()?).ok_or("it has too few pixels")?;
    Ok((pixels.into(), orientation.unwrap_or(Orientation::NoTransforms)))
}
