use nearside::{Device, DocumentQueries, Index, Metric, Options, SearchOptions};

#[test]
fn documents_are_ranked_replaced_and_tuned() {
    let index = Index::new(1, "IVF1,Flat", Metric::L2, Device::Cpu).unwrap();
    index.train(&[0.0_f32, 1.0, 2.0]).unwrap();
    index.upsert_documents(&[0.0_f32, 4.0, 10.0, 5.0], &[1, 2, 1, 2], Options::new()).unwrap();
    let queries = DocumentQueries::new(&[1.0_f32, 9.0, 4.0], &[2, 0, 1]).weights(&[1.0, 1.0, 2.0]);
    let (found, matches) = index.match_documents(queries, 2, SearchOptions::new()).unwrap();
    assert_eq!(found.ids(), [1, 2, -1, -1, 2, 1]);
    assert_eq!(found.distances(), [2.0, 25.0, f32::MAX, f32::MAX, 0.0, 32.0]);
    assert_eq!(matches, [0, 0, 1, 1, 0, 0]);
    assert_eq!(index.tune_documents(queries, 2, 1.0, None, Options::new()).unwrap().nprobe, Some(1));

    index.upsert_documents(&[1.0_f32, 8.0], &[2, 2], Options::new()).unwrap();
    let found = index.search_documents(queries.candidates(&[&[2, 7], &[1], &[]]), 1, SearchOptions::new()).unwrap();
    assert_eq!((found.ids(), found.distances()[0]), (&[2, -1, -1][..], 1.0));

    for bad in [DocumentQueries::new(&[1.0_f32], &[2]), queries.weights(&[1.0]), queries.candidates(&[])] {
        assert!(index.search_documents(bad, 1, SearchOptions::new()).is_err());
    }
}
