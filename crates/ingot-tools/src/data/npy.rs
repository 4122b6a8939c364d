//! numpy's `.npy` and `.npz` files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use ingot::Result;
use ingot_tensor::{DType, Layout, Shape, Tensor, TensorType, TensorView};
use npyz::{Endianness, NpyHeader, Order, TypeChar};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Named;
use super::convert::{exactly, stored_type};
use crate::file::{cannot_read, cannot_write, draft, publish};

/// Reads a `.npy` file.
pub fn read_npy(path: &Path) -> Result<Tensor> {
    File::open(path).and_then(|file| decode(BufReader::new(file))).map_err(|error| cannot_read(path, error))
}

/// A `.npz` file. If its arrays are named `0/name`, `1/name` and so on, the numbers are iterations.
pub(super) struct NpzReader {
    archive: ZipArchive<BufReader<File>>,
    /// For each iteration, the names of its arrays and their places in the archive.
    iterations: Vec<Vec<(String, usize)>>,
    path: PathBuf,
}

impl NpzReader {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || -> io::Result<_> {
            let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
            let mut members = Vec::new();
            for place in 0..archive.len() {
                let name = archive.by_index_raw(place)?.name()?.into_owned();
                members.push((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), place));
            }
            let iterations = by_iteration(&members).unwrap_or_else(|| vec![members]);
            Ok(Self { archive, iterations, path: path.into() })
        };
        open().map_err(|error| cannot_read(path, error))
    }

    pub(super) fn iterations(&self) -> usize {
        self.iterations.len()
    }

    pub(super) fn read(&mut self, iteration: usize) -> Result<Named> {
        let array = |(name, place): &(String, usize)| {
            let tensor = self.archive.by_index(*place).map_err(io::Error::from).and_then(decode);
            Ok((name.clone(), tensor.map_err(|error| cannot_read(&self.path, format!("{name:?}: {error}")))?))
        };
        self.iterations[iteration].iter().map(array).collect()
    }
}

/// The members without their numbers, if those count at least two iterations from 0.
fn by_iteration(members: &[(String, usize)]) -> Option<Vec<Vec<(String, usize)>>> {
    let mut iterations = BTreeMap::<usize, Vec<_>>::new();
    for (name, place) in members {
        let (number, name) = name.split_once('/')?;
        iterations.entry(number.parse().ok()?).or_default().push((name.into(), *place));
    }
    let counted = iterations.len() > 1 && iterations.keys().copied().eq(0..iterations.len());
    counted.then(|| iterations.into_values().collect())
}

/// Writes arrays to a `.npz` file one by one. The file appears only when it is [finished](Self::finish).
pub(super) struct NpzWriter {
    archive: ZipWriter<BufWriter<File>>,
    path: PathBuf,
}

impl NpzWriter {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file = draft(path).map_err(|error| cannot_write(path, error))?;
        Ok(Self { archive: ZipWriter::new(BufWriter::new(file)), path: path.into() })
    }

    pub(super) fn add(&mut self, name: &str, tensor: TensorView<'_>) -> Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let started = self.archive.start_file(format!("{name}.npy"), options.large_file(true));
        let written = started.map_err(io::Error::from).and_then(|()| encode(&mut self.archive, tensor));
        written.map_err(|error| cannot_write(&self.path, format!("{name:?}: {error}")))
    }

    /// Puts the file in its place.
    pub(super) fn finish(self) -> Result<()> {
        let write = || publish(self.archive.finish()?.into_inner()?, &self.path);
        write().map_err(|error| cannot_write(&self.path, error))
    }
}

/// numpy's letter for a kind of type, which is the first of its name. It has none for those of `ml_dtypes`.
fn type_char(dtype: DType) -> Option<TypeChar> {
    dtype.name().chars().next().and_then(TypeChar::from_char).filter(|_| dtype.is_in_numpy())
}

fn element_type(header: &NpyHeader) -> io::Result<(DType, Endianness)> {
    if header.uses_pickled_array() {
        return Err(io::Error::other(
            "it holds pickled objects, which are unsafe to load; save an array of numbers",
        ));
    }
    if let npyz::DType::Plain(plain) = header.dtype()
        && let Some(&dtype) = DType::ALL.iter().find(|&&dtype| {
            type_char(dtype) == Some(plain.type_char()) && dtype.size() as u64 == plain.size_field()
        })
    {
        return Ok((dtype, plain.endianness()));
    }
    Err(io::Error::other(format!(
        "its type {} is not a float, integer or boolean of numpy's own; save one of those, such as float32",
        header.dtype().descr()
    )))
}

pub(super) fn decode(mut reader: impl Read) -> io::Result<Tensor> {
    let header = NpyHeader::from_reader(&mut reader)?;
    let (dtype, endianness) = element_type(&header)?;
    let shape: Shape = header.shape().iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
    let ty = TensorType { dtype, shape };
    if !ty.is_addressable() {
        return Err(io::Error::other(format!("{ty} is too large")));
    }

    // Memory grows with the data that is there, whatever the header claims. Reading one byte
    // further finds trailing data, and makes a zip member check its checksum.
    let mut bytes = Vec::new();
    reader.take(ty.bytes() as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() != ty.bytes() {
        let fault = if bytes.len() < ty.bytes() { "is cut short" } else { "goes on past its array" };
        return Err(io::Error::other(format!("it {fault}: {ty} takes {} bytes", ty.bytes())));
    }
    if ![Endianness::of_machine(), Endianness::Irrelevant].contains(&endianness) {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        bytes = to_row_major(&bytes, &ty);
    }
    Tensor::from_bytes(ty, &bytes).map_err(io::Error::other)
}

fn to_row_major(column_major: &[u8], ty: &TensorType) -> Vec<u8> {
    let axes: Vec<usize> = (0..ty.shape.len()).rev().collect();
    let stored: Shape = ty.shape.iter().rev().copied().collect();
    let size = ty.dtype.size();
    let layout = Layout::dense(&stored).permute(&axes);
    layout.offsets().flat_map(|offset| &column_major[offset * size..][..size]).copied().collect()
}

/// Writes a `.npy` file. A type that numpy lacks is widened to float32 or int8.
///
/// npyz's writer takes typed elements one at a time, and these are bytes already.
pub(crate) fn encode(writer: &mut impl Write, tensor: TensorView<'_>) -> io::Result<()> {
    const MAGIC_AND_VERSION: &[u8] = b"\x93NUMPY\x01\x00";
    let dtype = tensor.dtype();
    let Some(kind) = type_char(dtype) else {
        return encode(writer, exactly(tensor, stored_type(dtype)).map_err(io::Error::other)?.view());
    };
    let descr = format!("{}{}{}", Endianness::of_machine().to_str(), kind.to_str(), dtype.size());
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}");

    let start = MAGIC_AND_VERSION.len() + size_of::<u16>();
    let padded = (start + header.len() + 1).next_multiple_of(64) - start;
    writer.write_all(MAGIC_AND_VERSION)?;
    writer.write_all(&u16::try_from(padded).map_err(io::Error::other)?.to_le_bytes())?;
    writeln!(writer, "{header:0$}", padded - 1)?;
    writer.write_all(tensor.bytes())
}
