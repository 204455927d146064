use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use nearside::{Buffer, BufferCursor, BufferKind, Device, Index, Memory, Metric, Resources, SearchOptions};

use crate::support::*;

fn kinds() -> impl Iterator<Item = BufferKind> {
    let all = [BufferKind::Host, BufferKind::Device(0), BufferKind::Pinned(0), BufferKind::Managed(0)];
    all.into_iter().take(if has_gpu() { 4 } else { 1 }).inspect(|kind| println!("in {kind:?}"))
}

#[test]
fn elements_are_written_copied_and_read() {
    let resources = Resources::new().unwrap();
    for kind in kinds() {
        let mut buffer = Buffer::zeroed(&resources, kind, 5).unwrap();
        buffer.write_at(1, &[1.0, 2.0]).unwrap();
        assert_eq!((buffer.kind(), buffer.len(), buffer.to_vec().unwrap()), (kind, 5, vec![0.0, 1.0, 2.0, 0.0, 0.0]));
        for other in kinds() {
            buffer.fill(9.0).unwrap();
            buffer.copy_from(3, &Buffer::from_slice(&resources, other, &[5.0, 6.0, 7.0]).unwrap(), 1..3).unwrap();
            let mut tail = [0.0; 3];
            buffer.read_at(2, &mut tail).unwrap();
            assert_eq!(tail, [9.0, 6.0, 7.0]);
        }
    }
}

#[test]
fn a_new_buffer_shows_nothing_of_an_old_one() {
    let resources = Resources::new().unwrap();
    for kind in kinds() {
        for _ in 0..4 {
            let mut buffer = Buffer::<u8>::zeroed(&resources, kind, 4096).unwrap();
            assert_eq!(buffer.to_vec().unwrap(), [0; 4096]);
            buffer.fill(0xAB).unwrap();
        }
        let empty = Buffer::<f32>::zeroed(&resources, kind, 0).unwrap();
        assert!(empty.is_empty() && empty.to_vec().unwrap().is_empty());
    }
}

#[test]
fn only_host_memory_is_lent_as_a_slice() {
    let resources = Resources::new().unwrap();
    for kind in kinds() {
        let mut buffer = Buffer::zeroed(&resources, kind, 2).unwrap();
        assert_eq!(buffer.as_slice().is_some(), matches!(kind, BufferKind::Host | BufferKind::Pinned(_)));
        if let Some(distances) = buffer.as_mut_slice() {
            line(Device::Auto).search_into(&[-1.0], 2, &mut [0; 2], distances, SearchOptions::new()).unwrap();
            assert_eq!(buffer.to_vec().unwrap(), [1.0, 4.0]);
        }
    }
}

#[test]
fn an_index_has_read_a_buffer_when_its_call_returns() {
    let (resources, vectors) = (Resources::new().unwrap(), random_vectors(500, 1));
    let expected = filled("Flat", &vectors, Device::Cpu).search(&vectors[DIM..3 * DIM], 4).unwrap();
    for (device, description) in devices().flat_map(|device| [(device, "Flat"), (device, "IVF2,Flat")]) {
        for kind in kinds() {
            let mut buffer = Buffer::from_slice(&resources, kind, &vectors).unwrap();
            let index = Index::new(DIM, description, Metric::L2, device).unwrap();
            index.train(&buffer).unwrap();
            index.add(&buffer).unwrap();
            buffer.fill(0.0).unwrap();
            buffer.write_at(DIM, &vectors[DIM..3 * DIM]).unwrap();
            let queries = buffer.vectors(DIM..3 * DIM).unwrap();
            assert_eq!(index.search_with(queries, 4, SearchOptions::new().nprobe(2)).unwrap(), expected);
        }
    }
}

#[test]
fn ranges_outside_a_buffer_are_refused() {
    let resources = Resources::new().unwrap();
    let source = Buffer::from_slice(&resources, BufferKind::Host, &[7.0; 4]).unwrap();
    let mut buffer = Buffer::zeroed(&resources, BufferKind::Host, 4).unwrap();
    // In bytes, the last two would wrap round to 0.
    for offset in [3, 5, 1 << 62, 1 << 63] {
        assert_fails!(buffer.write_at(offset, &[1.0; 2]), InvalidArgument, "end at 4");
        assert_fails!(buffer.read_at(offset, &mut [1.0; 2]), InvalidArgument, "end at 4");
        assert_fails!(buffer.copy_from(offset, &source, 0..2), InvalidArgument, "end at 4");
        assert_fails!(buffer.copy_from(0, &source, offset..offset + 2), InvalidArgument, "end at 4");
        assert_fails!(buffer.vectors(offset..offset + 2), InvalidArgument, "end at 4");
    }
    assert_fails!(buffer.vectors(Range { start: 2, end: 1 }), InvalidArgument, "ends before it starts");
    assert_fails!(Buffer::<f32>::zeroed(&resources, BufferKind::Host, 1 << 62), InvalidArgument, "len is");
    assert_eq!(buffer.to_vec().unwrap(), [0.0; 4]);
}

#[test]
fn a_buffer_counts_against_its_budget_until_it_is_dropped() {
    for kind in kinds() {
        let resources = Resources::new().unwrap();
        let (memory, held): (_, fn(nearside::Statistics) -> _) = match kind {
            BufferKind::Host => (Memory::Host, |all| all.host),
            BufferKind::Pinned(_) => (Memory::Pinned, |all| all.pinned),
            _ => (Memory::Device, |all| all.device),
        };
        resources.set_budget(memory, 6 << 20).unwrap();
        let buffer = Buffer::<f32>::zeroed(&resources, kind, 1 << 20).unwrap();
        assert_fails!(Buffer::<f32>::zeroed(&resources, kind, 1 << 20), OverBudget, "budget");
        drop(buffer);
        let usage = held(resources.statistics().unwrap()).buffers;
        assert_eq!((usage.live_bytes, usage.peak_bytes), (0, 4 << 20));
    }
}

#[test]
fn only_managed_memory_migrates() {
    let resources = Resources::new().unwrap();
    for kind in kinds() {
        let buffer = Buffer::from_slice(&resources, kind, &[1u8, 2]).unwrap();
        assert_fails!(buffer.migrate(Device::Auto), InvalidArgument, "Auto");
        let moved = buffer.migrate(Device::Gpu(0)).and_then(|()| buffer.migrate(Device::Cpu));
        assert_eq!(moved.is_ok(), kind == BufferKind::Managed(0), "{moved:?}");
        assert_eq!(buffer.to_vec().unwrap(), [1, 2]);
    }
}

#[test]
fn a_cursor_is_a_file_of_fixed_size() {
    for kind in kinds() {
        let mut cursor = BufferCursor::new(Buffer::zeroed(&Resources::new().unwrap(), kind, 6).unwrap());
        cursor.write_all(b"abcd").unwrap();
        assert_eq!(cursor.write_all(b"efg").unwrap_err().kind(), ErrorKind::WriteZero);
        for outside in [SeekFrom::Start(7), SeekFrom::End(1), SeekFrom::Current(-7), SeekFrom::Start(u64::MAX)] {
            assert_eq!(cursor.seek(outside).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        assert_eq!(cursor.seek(SeekFrom::Current(-4)).unwrap(), 2);
        let mut text = String::new();
        cursor.read_to_string(&mut text).unwrap();
        assert_eq!((text.as_str(), cursor.position()), ("cdef", 6));
    }
}

#[test]
fn an_index_is_saved_in_a_buffer_of_its_own_resources() {
    let resources = Resources::new().unwrap();
    for kind in kinds() {
        let mut buffer = Buffer::zeroed(&resources, kind, 1024).unwrap();
        let index = line(Device::Cpu).copy_to(resources.on(Device::Auto)).unwrap();
        index.write_to(BufferCursor::new(&mut buffer)).unwrap();
        let read = Index::read_from(BufferCursor::new(&buffer), resources.on(Device::Auto)).unwrap();
        assert_eq!(read.search(&[7.25], 2).unwrap().ids(), [7, 8]);
    }
}
