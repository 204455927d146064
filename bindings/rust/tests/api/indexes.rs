use std::time::{Duration, Instant};

use nearside::{Bf16, Device, Hit, Index, Metric, Options, SearchOptions, Selector, F16};

use crate::support::*;

#[test]
fn flat_finds_what_a_plain_loop_does() {
    let (vectors, queries) = (random_vectors(500, 1), random_vectors(7, 2));
    for device in devices() {
        let index = filled("Flat", &vectors, device);
        assert_eq!((index.dim(), index.len(), index.metric(), index.device()), (DIM, 500, Metric::L2, device));
        let found = index.search(&queries, 5).unwrap();
        assert_eq!((found.queries(), found.k()), (7, 5));
        for (i, query) in queries.chunks(DIM).enumerate() {
            assert_eq!(found.hits(i).collect::<Vec<_>>(), ranked(&vectors, query)[..5]);
        }
        let (mut ids, mut distances) = (vec![0; 35], vec![0.0; 35]);
        index.search_into(&queries, 5, &mut ids, &mut distances, SearchOptions::new()).unwrap();
        assert_eq!((ids, distances), found.into_parts());
    }
}

#[test]
fn each_family_finds_its_own_vectors_here_and_in_a_copy() {
    let vectors = random_vectors(300, 3);
    let anywhere = ["SQ8", "PQ16x4", "IVF4,Flat", "IVF4,SQfp16", "L2norm,Flat", "IVF4,PQ8x4,RFlat"];
    let on_cpu = ["HNSW8", "Pad32,LSH32t,RFlat"].map(|description| (description, Device::Cpu));
    for (description, device) in devices().flat_map(|device| anywhere.map(|each| (each, device))).chain(on_cpu) {
        let index = filled(description, &vectors, device);
        let options = SearchOptions::new().rerank_factor(30.0);
        let found = index.search_with(&vectors[..3 * DIM], 1, options).unwrap();
        assert_eq!(found.ids(), [0, 1, 2], "{description} on {device}");
        let copy = index.copy_to(Device::Cpu).unwrap();
        index.clear().unwrap();
        assert!(index.is_empty());
        assert_eq!(copy.search_with(&vectors[..3 * DIM], 1, options).unwrap(), found, "{description} on {device}");
    }
}

#[test]
fn metrics_measure_what_they_say() {
    let expected = [
        (Metric::L2, 13.0),
        (Metric::InnerProduct, 21.0),
        (Metric::L1, 5.0),
        (Metric::Linf, 3.0),
        (Metric::Canberra, 0.5 + 1.0 / 3.0),
        (Metric::BrayCurtis, 5.0 / 13.0),
    ];
    for (metric, distance) in expected {
        let index = Index::new(2, "Flat", metric, Device::Auto).unwrap();
        index.add(&[1.0, 3.0]).unwrap();
        assert_eq!(index.metric(), metric);
        let found = index.search(&[3.0, 6.0], 2).unwrap();
        assert!((found.distances()[0] - distance).abs() < 1e-6, "{metric:?}: {found:?}");
        assert_eq!(ids(found.hits(0)), [0], "{metric:?}");
    }
}

#[test]
fn every_element_type_is_read_as_itself() {
    for device in devices() {
        let index = Index::new(1, "Flat", Metric::L2, device).unwrap();
        index.add(&[F16(0x3E00)]).unwrap();
        index.add(&[Bf16(0x4020)]).unwrap();
        index.add(&[-3i8]).unwrap();
        index.add(&[253u8]).unwrap();
        let stored: Vec<_> = (0..4).flat_map(|id| index.reconstruct(id).unwrap()).collect();
        assert_eq!(stored, [1.5, 2.5, -3.0, 253.0]);
        assert_eq!(index.search(&[-4i8], 1).unwrap().ids(), [2]);
        assert_eq!(index.range_search(&[252u8], 2.0).unwrap().ids(), [3]);
    }
}

#[test]
fn hits_leave_out_padding_but_not_a_real_id_of_minus_one() {
    for device in devices() {
        let index = Index::new(1, "IDMap,Flat", Metric::L2, device).unwrap();
        assert_fails!(index.add_with_ids(&[2.0], &[-1]), InvalidArgument, "ids[0] is -1");
        // A file can have that id, and ends with its ids.
        index.add_with_ids(&[2.0], &[5]).unwrap();
        let mut file = Vec::new();
        index.write_to(&mut file).unwrap();
        file.iter_mut().rev().take(8).for_each(|byte| *byte = 0xFF);
        let index = Index::read_from(&file[..], device).unwrap();
        let found = index.search(&[0.0, f32::NAN], 2).unwrap();
        assert_eq!(found.distances(), [4.0, f32::MAX, f32::MAX, f32::MAX]);
        assert_eq!(found.hits(0).collect::<Vec<_>>(), [Hit { id: -1, distance: 4.0 }]);
        assert_eq!(found.hits(1).count(), 0);
    }
}

#[test]
fn upserts_replace_and_removals_keep_the_other_ids() {
    for device in devices() {
        let index = line(device);
        index.upsert(&[50.0, 60.0], &[3, 77]).unwrap();
        assert_eq!(index.len(), 11);
        assert_eq!(index.search(&[51.0], 3).unwrap().ids(), [3, 77, 9]);
        assert_eq!(index.remove(&Selector::ids(&[3, 9, 1000]).unwrap()).unwrap(), 2);
        assert_eq!(index.search(&[51.0], 3).unwrap().ids(), [77, 8, 7]);
        assert_fails!(index.reconstruct(3), InvalidArgument, "3");
    }
}

#[test]
fn a_range_search_gives_each_query_its_own_hits() {
    for device in devices() {
        let found = line(device).range_search(&[0.0, 100.0, 8.75], 4.0).unwrap();
        assert_eq!((found.queries(), found.limits()), (3, &[0, 2, 2, 5][..]));
        assert_eq!(found.distances(), [0.0, 1.0, 0.0625, 0.5625, 3.0625]);
        assert_eq!(ids(found.hits(2)), [9, 8, 7]);
    }
}

#[test]
fn no_vectors_are_no_error() {
    let none: &[f32] = &[];
    for device in devices() {
        let index = line(device);
        index.add_with_ids(none, &[]).unwrap();
        index.upsert(none, &[]).unwrap();
        assert_eq!(index.remove(&Selector::ids(&[]).unwrap()).unwrap(), 0);
        assert_eq!(index.search_with(none, 3, SearchOptions::new().filters(&[])).unwrap().queries(), 0);
        assert_eq!(index.range_search(none, 1.0).unwrap().limits(), [0]);
        assert_eq!(index.len(), 10);
    }
}

#[test]
fn only_a_deadline_that_has_passed_stops_a_call() {
    for device in devices() {
        let index = line(device);
        let (now, later) = (Instant::now(), Instant::now() + Duration::from_secs(1 << 40));
        let late = SearchOptions::new().deadline(now);
        assert_fails!(index.search_with(&[0.0], 1, late), DeadlinePassed, "deadline");
        assert_fails!(index.range_search_with(&[0.0], 1.0, late), DeadlinePassed, "deadline");
        assert_fails!(index.add_with(&[0.0], Some(&[20]), Options::new().deadline(now)), DeadlinePassed, "deadline");
        assert_fails!(index.upsert_with(&[0.0], &[20], Options::new().deadline(now)), DeadlinePassed, "deadline");
        assert_eq!(index.len(), 10);
        index.upsert_with(&[30.0], &[20], Options::new().deadline(later)).unwrap();
        assert_eq!(index.search_with(&[29.0], 1, late.deadline(later)).unwrap().ids(), [20]);
    }
}

#[test]
fn slices_of_the_wrong_length_are_refused() {
    let index = Index::new(2, "IDMap,Flat", Metric::L2, Device::Cpu).unwrap();
    let odd = "3 elements are not a whole number of vectors of 2";
    assert_fails!(index.add_with_ids(&[0.0; 3], &[1]), InvalidArgument, odd);
    assert_fails!(index.train(&[0.0; 3]), InvalidArgument, odd);
    assert_fails!(index.search(&[0.0; 3], 1), InvalidArgument, odd);
    assert_fails!(index.range_search(&[0.0; 3], 1.0), InvalidArgument, odd);
    assert_fails!(index.add_with_ids(&[0.0; 4], &[1]), InvalidArgument, "1 ids for 2 vectors");
    assert_fails!(index.upsert(&[0.0; 4], &[]), InvalidArgument, "0 ids for 2 vectors");
    let into = |ids: &mut [i64], to: &mut [f32]| index.search_into(&[0.0; 2], 2, ids, to, SearchOptions::new());
    assert_fails!(into(&mut [0], &mut [0.0; 2]), InvalidArgument, "ids has 1 entries");
    assert_fails!(into(&mut [0; 2], &mut [0.0]), InvalidArgument, "distances has 1 entries");
    assert!(index.is_empty());
}

#[test]
fn bad_values_are_named() {
    let new = |dim, description| Index::new(dim, description, Metric::L2, Device::Cpu);
    assert_fails!(new(0, "Flat"), InvalidArgument, "d is 0");
    assert_fails!(new((1 << 32) + 2, "Flat"), InvalidArgument, "dim is 4294967298");
    assert_fails!(new(2, "Flat\0,RFlat"), InvalidArgument, "description has a NUL at byte 4");
    assert_fails!(new(2, "Plano"), Unsupported, "Plano");
    let index = line(Device::Cpu);
    for k in [0, 1 << 25, usize::MAX] {
        assert_fails!(index.search(&[0.0], k), InvalidArgument, &format!("k is {k}"));
    }
    assert_fails!(index.search(&vec![0u8; 1 << 22], 1 << 24), OutOfMemory, "host memory");
    assert_fails!(index.add_with_ids(&[1.0, f32::NAN], &[20, 21]), InvalidArgument, "1");
    assert_fails!(index.reserve(usize::MAX), InvalidArgument, "vectors is 18446744073709551615");
    assert_fails!(index.set_parameter("nprobe", 2.0), InvalidArgument, "nprobe");
    assert_fails!(index.set_queue_limit(0), InvalidArgument, "calls is 0");
    assert_fails!(index.set_rerank_on_host(true), InvalidArgument, "RFlat");
    let search = |options| index.search_with(&[0.0], 1, options);
    assert_fails!(search(SearchOptions::new().rerank_factor(0.0)), InvalidArgument, "rerank_factor is 0");
    assert_fails!(search(SearchOptions::new().nprobe(1).ef_search(1)), InvalidArgument, "not both");
    assert_eq!(index.len(), 10);
}
