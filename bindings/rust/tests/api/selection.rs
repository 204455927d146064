use nearside::{Device, Index, SearchOptions, Selector};

use crate::support::*;

fn selected(index: &Index, options: SearchOptions) -> Vec<i64> {
    ids(index.search_with(&[0.0], 10, options).unwrap().hits(0))
}

#[test]
fn selectors_combine_as_sets() {
    let (low, even) = (Selector::range(0..4).unwrap(), Selector::bitmap(vec![0b0101_0101]).unwrap());
    let cases: [(_, &[i64]); 6] = [
        (Selector::ids(&[7, 2, 7]), &[2, 7]),
        (Selector::bitmap(Vec::new()), &[]),
        (even.complement(), &[1, 3, 5, 7, 8, 9]),
        (low.intersection(&even), &[0, 2]),
        (low.union(&even), &[0, 1, 2, 3, 4, 6]),
        (low.symmetric_difference(&even), &[1, 3, 4, 6]),
    ];
    for index in devices().map(line) {
        for (selector, expected) in &cases {
            let selector = selector.as_ref().unwrap();
            let options = SearchOptions::new().selector(selector);
            assert_eq!(selected(&index, options), *expected);
            assert_eq!(index.range_search_with(&[0.0], 1000.0, options).unwrap().ids(), *expected);
            assert_eq!((0..10).filter(|&id| selector.contains(id)).collect::<Vec<_>>(), *expected);
        }
    }
}

#[test]
fn a_combination_keeps_the_bitmap_of_a_dropped_operand() {
    let none = Selector::bitmap(vec![0xFF; 64]).unwrap().complement().unwrap();
    let all = none.complement().unwrap();
    drop(none);
    // These would take the bitmap's place if it had been freed.
    let others = vec![vec![0u8; 64]; 16];
    assert!((0..512).all(|id| all.contains(id)));
    drop(others);
}

#[test]
fn a_combination_past_the_depth_limit_is_refused() {
    let deepest = (1..1024).try_fold(Selector::range(0..1).unwrap(), |inner, _| inner.complement()).unwrap();
    assert!(deepest.contains(1));
    assert_fails!(deepest.complement(), InvalidArgument, "1024");
}

#[test]
fn a_filter_outlives_its_selector_and_follows_changes() {
    for device in devices() {
        let index = line(device);
        let filter = index.prepare(&Selector::bitmap(vec![0b110, 0b1000]).unwrap()).unwrap();
        assert_eq!(selected(&index, SearchOptions::new().filter(&filter)), [1, 2]);
        index.upsert(&[0.5], &[11]).unwrap();
        assert_eq!(selected(&index, SearchOptions::new().filter(&filter)), [11, 1, 2]);
    }
}

#[test]
fn each_query_may_have_its_own_filter() {
    for device in devices() {
        let index = line(device);
        let high = index.prepare(&Selector::range(5..10).unwrap()).unwrap();
        let filters = [Some(&high), None];
        let options = SearchOptions::new().filters(&filters);
        assert_eq!(index.search_with(&[0.0, 0.0], 2, options).unwrap().ids(), [5, 6, 0, 1]);
        assert_fails!(index.search_with(&[0.0; 3], 2, options), InvalidArgument, "2 filters for 3 queries");
        assert_fails!(index.search_with(&[0.0], 2, options.filters(&[])), InvalidArgument, "0 filters for 1");
    }
}

#[test]
fn the_filter_of_a_dropped_index_fits_no_other() {
    let filter = line(Device::Auto).prepare(&Selector::range(0..5).unwrap()).unwrap();
    let options = SearchOptions::new().filter(&filter);
    assert_fails!(line(Device::Auto).search_with(&[0.0], 1, options), InvalidArgument, "another index");
}
