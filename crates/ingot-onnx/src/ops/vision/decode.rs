//! Decodes image files.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, Limits, RgbImage};
use ingot_graph::{Datum, Error, Result};
use ingot_tensor::{DType, allowance};

use crate::ops::arrays::zeros;
use crate::ops::{Call, unsupported};

/// How JPEG 2000 starts: as a file, and as a bare stream.
const JPEG_2000: [&[u8]; 2] = [b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"];

pub fn image_decoder(call: &Call) -> Result<Vec<Datum>> {
    let file = call.numbers(0)?.as_slice::<u8>()?;
    // For each channel of the result, its share of red, green and blue, in 65,536ths.
    const WHOLE: u32 = 1 << 16;
    let formats: [(_, &[[u32; 3]]); 3] = [
        ("RGB", &[[WHOLE, 0, 0], [0, WHOLE, 0], [0, 0, WHOLE]]),
        ("BGR", &[[0, 0, WHOLE], [0, WHOLE, 0], [WHOLE, 0, 0]]),
        // The luma of ITU-R BT.601.
        ("Grayscale", &[[19595, 38470, 7471]]),
    ];
    let (channels, image) = (call.choice("pixel_format", &formats)?, decode(file)?);
    let mix = |pixel: [u8; 3], shares: &[u32; 3]| {
        let sum: u32 = pixel.iter().zip(shares).map(|(&level, share)| u32::from(level) * share).sum();
        ((sum + WHOLE / 2) / WHOLE) as u8
    };
    let levels = image.pixels().flat_map(|pixel| channels.iter().map(|shares| mix(pixel.0, shares)));
    let mut y = zeros(DType::U8, [image.height() as usize, image.width() as usize, channels.len()])?;
    y.bytes_mut().iter_mut().zip(levels).for_each(|(y, level)| *y = level);
    Ok(vec![y.into()])
}

/// A damaged file gives an empty image, as ONNX asks.
fn decode(file: &[u8]) -> Result<RgbImage> {
    if JPEG_2000.iter().any(|start| file.starts_with(start)) {
        return unsupported("JPEG 2000");
    }
    let Ok(format) = image::guess_format(file) else { return Ok(RgbImage::default()) };
    let decoder = ImageReader::with_format(Cursor::new(file), format).into_decoder();
    if let Ok(decoder) = &decoder {
        let (width, height) = decoder.dimensions();
        allowance::draw(decoder.total_bytes() as usize)?;
        allowance::draw_for::<[u8; 3]>(width as usize * height as usize)?;
    }
    let image = decoder.and_then(|decoder| {
        Limits::default().reserve(decoder.total_bytes())?;
        DynamicImage::from_decoder(decoder)
    });
    match image {
        Ok(image) => Ok(image.into_rgb8()),
        Err(ImageError::Unsupported(error)) => unsupported(format_args!("this image ({error})")),
        Err(ImageError::Limits(error)) => Err(Error::Memory(format!("the image is too large: {error}"))),
        Err(_) => Ok(RgbImage::default()),
    }
}
