use std::time::Instant;

use nearside::{BinaryIndex, Device, Resources, SearchOptions, Selector};

use crate::support::*;

#[test]
fn bits_are_ranked_by_hamming_distance() {
    for device in devices() {
        let index = BinaryIndex::new(16, "BFlat", device).unwrap();
        index.add(&[0xFF, 0x01, 0x00, 0x00, 0x03, 0x80]).unwrap();
        assert_eq!((index.bits(), index.len()), (16, 3));
        let found = index.search(&[0x01, 0x00], 4).unwrap();
        assert_eq!(found.distances(), [1, 2, 8, i32::MAX]);
        assert_eq!(ids(found.hits(0)), [1, 2, 0]);
        let near = index.range_search(&[0x01, 0x00], 8).unwrap();
        assert_eq!((near.ids(), near.distances()), (&[1, 2][..], &[1, 2][..]));

        let middle = Selector::ids(&[1]).unwrap();
        assert_eq!(index.search_with(&[0xFF, 0x01], 1, SearchOptions::new().selector(&middle)).unwrap().ids(), [1]);
        assert_eq!(index.remove(&middle).unwrap(), 1);
        assert_eq!(index.reconstruct(1).unwrap(), [0x03, 0x80]);
        index.clear().unwrap();
        assert!(index.is_empty());
    }
}

#[test]
fn lists_of_bits_take_ids_and_nprobe() {
    let (vectors, queries) = (random_bytes(300 * 8, 1), random_bytes(10 * 8, 2));
    let flat = BinaryIndex::new(64, "BFlat", Device::Cpu).unwrap();
    flat.add(&vectors).unwrap();
    let exact = flat.search(&queries, 10).unwrap();
    for device in devices() {
        let index = BinaryIndex::new(64, "BIVF8", device).unwrap();
        assert!(!index.is_trained());
        index.train(&vectors).unwrap();
        index.add_with_ids(&vectors, &(1000..1300).collect::<Vec<_>>()).unwrap();
        assert_eq!(index.search(&vectors[8..16], 1).unwrap().ids(), [1001]);
        assert_ne!(index.search(&queries, 10).unwrap().distances(), exact.distances());
        assert_eq!(
            index.search_with(&queries, 10, SearchOptions::new().nprobe(8)).unwrap().distances(),
            exact.distances()
        );
        index.set_parameter("nprobe", 8.0).unwrap();
        assert_eq!(index.copy_to(Device::Cpu).unwrap().search(&queries, 10).unwrap().distances(), exact.distances());
    }
}

#[test]
fn bits_lie_where_they_are_placed() {
    for device in devices() {
        let resources = Resources::new().unwrap();
        let index = BinaryIndex::new(64, "BFlat", resources.on(device)).unwrap();
        index.add(&random_bytes(8000, 1)).unwrap();
        let statistics = resources.statistics().unwrap();
        let held = if device == Device::Cpu { statistics.host } else { statistics.device };
        assert!(held.total.live_bytes >= 8000, "{held:?}");
    }
}

#[test]
fn what_a_binary_index_cannot_do_is_refused() {
    assert_fails!(BinaryIndex::new(12, "BFlat", Device::Cpu), InvalidArgument, "12");
    let index = BinaryIndex::new(16, "BFlat", Device::Cpu).unwrap();
    assert_fails!(index.add(&[0; 3]), InvalidArgument, "3 elements");
    assert_fails!(index.search(&[0; 3], 1), InvalidArgument, "3 elements");
    assert_fails!(index.add_with_ids(&[0; 4], &[1]), InvalidArgument, "1 ids for 2 vectors");
    assert_fails!(
        index.search_with(&[0; 2], 1, SearchOptions::new().deadline(Instant::now())),
        Unsupported,
        "deadline"
    );
    assert_fails!(index.search_with(&[0; 2], 1, SearchOptions::new().filters(&[None])), Unsupported, "filter");
}
