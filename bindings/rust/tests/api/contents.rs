use std::ops::ControlFlow;

use nearside::{Device, Index, Metric, Options};

use crate::support::{devices, filled, line, random_vectors};

#[test]
fn an_index_tells_what_it_holds() {
    for device in devices() {
        let (index, other) = (line(device), line(Device::Cpu));
        other.clear().unwrap();
        other.add_with_ids(&[3u8], &[77]).unwrap();
        index.merge(&other).unwrap();
        assert_eq!(index.ids().unwrap(), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 77]);
        assert!(index.contains(77).unwrap() && !index.contains(10).unwrap());

        let lists = filled("IVF4,PQ4x4fs", &random_vectors(100, 1), device);
        assert_eq!(lists.description().unwrap(), "IVF4,PQ4x4fs");
        assert_eq!(lists.parameter("nlist").unwrap(), 4.0);
        assert_fails!(lists.parameter("efSearch"), Unsupported, "efSearch");
        assert_fails!(index.merge(&lists), InvalidArgument, "differ");
    }
}

#[test]
fn shards_and_replicas_act_as_one() {
    for device in devices() {
        let index = line(device);
        for group in [index.shards([device; 3]), index.replicas([device, Device::Cpu])] {
            assert_eq!(group.unwrap().search(&[4.9f32], 3).unwrap().ids(), [5, 4, 6]);
        }
        assert_fails!(index.shards([device; 0]), InvalidArgument, "count");
    }
}

#[test]
fn cosine_ignores_lengths() {
    let index = Index::new(2, "IDMap,Flat", Metric::Cosine, Device::Auto).unwrap();
    index.add_with_ids(&[50u8, 50, 2, 0], &[1, 2]).unwrap();
    let found = index.search(&[7u8, 0], 1).unwrap();
    assert_eq!((found.ids(), found.distances()), (&[2][..], &[1.0][..]));
}

#[test]
fn an_add_in_steps_reports_and_keeps_what_is_done() {
    let ids: Vec<i64> = (0..70_000).collect();
    let vectors: Vec<f32> = ids.iter().flat_map(|&id| [id as f32, 1.0]).collect();
    let index = Index::new(2, "IDMap2,Flat", Metric::L2, Device::Auto).unwrap();
    let mut reports = Vec::new();
    let noting = Options::new().progress(|progress| {
        reports.push((progress.stage == "adding", progress.done, progress.total));
        ControlFlow::Continue(())
    });
    index.add_in_steps(&vectors, Some(&ids), noting).unwrap();
    assert_eq!(reports, [(true, 65_536, Some(70_000)), (true, 70_000, Some(70_000))]);
    assert_eq!(index.reconstruct(69_999).unwrap(), [69_999.0, 1.0]);

    index.clear().unwrap();
    assert_fails!(index.add_in_steps(&vectors, Some(&ids[1..]), Options::new()), InvalidArgument, "69999 ids");
    let stopping = Options::new().progress(|_| ControlFlow::Break(()));
    assert_fails!(index.add_in_steps(&vectors, Some(&ids), stopping), Cancelled, "after 65536");
    assert_eq!(index.len(), 65_536);
}
