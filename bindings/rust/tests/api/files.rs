use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::ControlFlow::{Break, Continue};
use std::os::unix::ffi::OsStrExt;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use nearside::{BinaryIndex, Device, Error, Index, Metric, Options, Result};

use crate::support::*;

/// Moves three bytes at a time, and is interrupted before each.
struct Halting<T>(T, bool);

impl<T> Halting<T> {
    fn next(&mut self, wanted: usize) -> io::Result<usize> {
        self.1 = !self.1;
        self.1.then(|| wanted.min(3)).ok_or_else(|| ErrorKind::Interrupted.into())
    }
}

impl<T: Read> Read for Halting<T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.next(bytes.len())?;
        self.0.read(&mut bytes[..count])
    }
}

impl<T: Write> Write for Halting<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.next(bytes.len())?;
        self.0.write(&bytes[..count])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Answers every read and write by calling a function.
#[derive(Clone, Copy)]
struct Acting<'a>(&'a dyn Fn() -> io::Result<usize>);

impl Read for Acting<'_> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0()
    }
}

impl Write for Acting<'_> {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        self.0()
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn bits(device: Device) -> BinaryIndex {
    let index = BinaryIndex::new(8, "BFlat", device).unwrap();
    index.add(&[1, 2, 7]).unwrap();
    index
}

const EACH_TRANSFER: [fn(Acting, Device) -> Result<()>; 4] = [
    |stream, device| line(device).write_to(stream),
    |stream, device| bits(device).write_to(stream),
    |stream, device| Index::read_from(stream, device).map(drop),
    |stream, device| BinaryIndex::read_from(stream, device).map(drop),
];

#[test]
fn a_file_under_any_name_holds_what_a_writer_gets() {
    let folder = Folder::new("names");
    let path = folder.0.join(OsStr::from_bytes(b"caf\xE9 index"));
    let vectors = random_vectors(300, 1);
    for device in devices() {
        let index = filled("IVF4,SQ8", &vectors, device);
        let mut written = Vec::new();
        index.write_to(&mut written).unwrap();
        index.save(&path).unwrap();
        assert!(fs::read(&path).unwrap().starts_with(&[&written[..], b"NEARSIDE"].concat()));
        let loaded = Index::load(&path, device).unwrap();
        assert_eq!((loaded.dim(), loaded.device()), (DIM, device));
        assert_eq!(loaded.search(&vectors, 3).unwrap(), index.search(&vectors, 3).unwrap());

        bits(device).save(&path).unwrap();
        assert_eq!(BinaryIndex::load(&path, device).unwrap().reconstruct(2).unwrap(), [7]);
    }
}

#[test]
fn indexes_follow_one_another_in_a_halting_stream() {
    for device in devices() {
        let mut bytes = Vec::new();
        line(device).write_to(Halting(&mut bytes, true)).unwrap();
        bits(device).write_to(Halting(&mut bytes, true)).unwrap();
        bytes.extend(b"end");
        let mut stream = Halting(bytes.as_slice(), true);
        assert_eq!(Index::read_from(&mut stream, device).unwrap().search(&[7.25], 2).unwrap().ids(), [7, 8]);
        assert_eq!(BinaryIndex::read_from(&mut stream, device).unwrap().search(&[7], 1).unwrap().ids(), [2]);
        assert_eq!(stream.0, b"end");
    }
}

#[test]
fn the_error_of_a_reader_or_writer_comes_back_as_it_was() {
    for device in devices() {
        for transfer in EACH_TRANSFER {
            let result = transfer(Acting(&|| Err(io::Error::from_raw_os_error(28))), device);
            assert!(matches!(&result, Err(Error::Io(error)) if error.raw_os_error() == Some(28)), "{result:?}");
        }
    }
}

#[test]
fn the_panic_of_a_reader_or_writer_reaches_the_caller() {
    for device in devices() {
        for transfer in EACH_TRANSFER {
            let stream = Acting(&|| panic::resume_unwind(Box::new(17)));
            let payload = panic::catch_unwind(AssertUnwindSafe(|| transfer(stream, device))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&17));
        }
    }
}

#[test]
fn a_writer_cannot_change_the_index_that_it_is_writing() {
    let (floats, bits) = (line(Device::Auto), bits(Device::Auto));
    assert_fails!(floats.write_to(Acting(&|| Ok(floats.clear().map(|()| 1)?))), Io, "callback");
    assert_fails!(bits.write_to(Acting(&|| Ok(bits.clear().map(|()| 1)?))), Io, "callback");
    assert_eq!((floats.len(), bits.len()), (10, 3));
}

#[test]
fn a_buffered_writers_failure_is_not_lost() {
    let full = Acting(&|| Err(io::Error::new(ErrorKind::Other, "disk full")));
    assert_fails!(line(Device::Cpu).write_to(io::BufWriter::new(full)), Io, "disk full");
    assert_fails!(bits(Device::Cpu).write_to(io::BufWriter::new(full)), Io, "disk full");
}

#[test]
fn bad_files_are_told_apart() {
    let folder = Folder::new("bad");
    assert_fails!(Index::load(folder.0.join("absent"), Device::Cpu), Io, "absent");
    assert_fails!(line(Device::Cpu).save(folder.0.join("a\0b")), InvalidArgument, "path has a NUL");
    let mut bytes = Vec::new();
    line(Device::Cpu).write_to(&mut bytes).unwrap();
    for cut in 0..bytes.len() {
        let error = Index::read_from(&bytes[..cut], Device::Cpu).unwrap_err();
        assert!(matches!(error, Error::CorruptFile(_)), "{cut} bytes: {error:?}");
        assert_eq!(io::Error::from(error).kind(), ErrorKind::InvalidData);
    }
    assert_fails!(BinaryIndex::read_from(bytes.as_slice(), Device::Cpu), Unsupported, "binary");
}

#[test]
fn saving_and_loading_report_bytes_and_can_be_stopped() {
    let folder = Folder::new("progress");
    let path = folder.0.join("index");
    for device in devices() {
        let index = line(device);
        index.save(&path).unwrap();
        let saved = fs::read(&path).unwrap();
        index.clear().unwrap();
        assert_fails!(index.save_with(&path, Options::new().progress(|_| Break(()))), Cancelled, "cancel");
        assert_eq!(fs::read(&path).unwrap(), saved);

        let mut last = None;
        let options = Options::new().progress(|progress| {
            last = Some((progress.stage.to_owned(), progress.done, progress.total));
            Continue(())
        });
        assert_eq!(Index::load_with(&path, device, options).unwrap().len(), 10);
        assert_eq!(last, Some(("reading".to_owned(), saved.len() as u64, Some(saved.len() as u64))));
        let late = Options::new().deadline(Instant::now());
        assert_fails!(Index::read_from_with(saved.as_slice(), device, late), DeadlinePassed, "deadline");
    }
}

#[test]
fn a_durable_index_has_each_change_on_the_disk() {
    let folder = Folder::new("durable");
    for device in devices() {
        let path = folder.0.join(format!("{device:?}"));
        let index = Index::open(&path, DIM, "Flat", Metric::L2, device).unwrap();
        index.set_log_limit(1 << 20).unwrap();
        index.add(&random_vectors(30, 1)).unwrap();
        assert_eq!(Index::load(&path, device).unwrap().len(), 30);
        assert!(matches!(Index::open_existing(&path, device), Err(Error::Busy(_))));
        index.checkpoint().unwrap();
        drop(index);
        assert!(matches!(Index::open(&path, DIM, "SQ8", Metric::L2, device), Err(Error::InvalidArgument(_))));
        assert_eq!(Index::open_existing(&path, device).unwrap().len(), 30);
    }
}

#[test]
fn rows_that_rerank_may_lie_in_a_file() -> Result<()> {
    let path = std::env::temp_dir().join(format!("nearside-rerank-{}", std::process::id()));
    let index = Index::new(1, "Flat,Refine(SQfp16)", Metric::L2, Device::Cpu)?;
    index.set_rerank_in_file(std::env::temp_dir())?;
    index.add(&[0.0, 10.0, 20.0])?;
    index.save(&path)?;
    let again = Index::load_rerank_in_file(&path, Device::Cpu, Options::new())?;
    fs::remove_file(&path)?;
    assert_eq!(again.search(&[11.0], 2)?, index.search(&[11.0], 2)?);
    assert_fails!(line(Device::Cpu).set_rerank_in_file("."), InvalidArgument, "RFlat");
    Ok(())
}
