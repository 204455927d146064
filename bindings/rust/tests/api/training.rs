use std::ops::ControlFlow::{Break, Continue};
use std::panic::{self, AssertUnwindSafe};

use nearside::{Device, Index, Metric, Options, SearchOptions, Selector};

use crate::support::*;

#[test]
fn training_reports_its_rounds_and_can_be_cancelled() {
    let vectors = random_vectors(400, 1);
    for device in devices() {
        let index = Index::new(DIM, "IVF8,Flat", Metric::L2, device).unwrap();
        assert_fails!(index.add(&vectors), InvalidArgument, "not trained");
        assert_fails!(index.train_with(&vectors, Options::new().progress(|_| Break(()))), Cancelled, "cancel");
        assert!(!index.is_trained());

        let mut reports = Vec::new();
        let options = Options::new().progress(|progress| {
            reports.push((progress.stage.to_owned(), progress.done, progress.total));
            Continue(())
        });
        index.train_with(&vectors, options).unwrap();
        assert!(index.is_trained() && reports.len() > 1);
        assert!(reports.iter().all(|(stage, done, total)| stage == "centroids" && Some(*done) <= *total));
    }
}

#[test]
fn a_panic_in_progress_reaches_the_caller_and_leaves_the_index_usable() {
    let vectors = random_vectors(400, 1);
    for device in devices() {
        let index = Index::new(DIM, "IVF8,Flat", Metric::L2, device).unwrap();
        let options = Options::new().progress(|_| panic::resume_unwind(Box::new(17)));
        let payload = panic::catch_unwind(AssertUnwindSafe(|| index.train_with(&vectors, options))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&17));
        assert!(!index.is_trained());
        index.train(&vectors).unwrap();
        assert!(index.is_trained());
    }
}

#[test]
fn a_callback_may_use_another_index_but_not_its_own() {
    let (vectors, folder) = (random_vectors(400, 1), Folder::new("nested"));
    for device in devices() {
        let (index, other) = (Index::new(DIM, "IVF8,Flat", Metric::L2, device).unwrap(), line(device));
        let options = Options::new().progress(|_| {
            assert_fails!(index.clear(), InvalidArgument, "callback");
            let inner = Options::new().progress(|_| {
                assert_fails!(index.reserve(1), InvalidArgument, "callback");
                Break(())
            });
            assert_fails!(other.save_with(folder.0.join("other"), inner), Cancelled, "cancel");
            assert_eq!((index.len(), other.search(&[4.0], 1).unwrap().ids()), (0, &[4][..]));
            Break(())
        });
        assert_fails!(index.train_with(&vectors, options), Cancelled, "cancel");
    }
}

#[test]
fn the_effort_is_set_for_one_call_or_for_the_index() {
    let (vectors, queries) = (random_vectors(400, 1), random_vectors(20, 2));
    let exact = filled("Flat", &vectors, Device::Cpu).search(&queries, 10).unwrap();
    let most = SearchOptions::new();
    let mut cases = vec![("HNSW4", Device::Cpu, most.ef_search(400), "efSearch", 400.0)];
    for device in devices() {
        cases.push(("IVF8,Flat", device, most.nprobe(8), "nprobe", 8.0));
        cases.push(("PQ2x4,RFlat", device, most.rerank_factor(40.0), "k_factor_rf", 40.0));
    }
    for (description, device, options, name, value) in cases {
        let index = filled(description, &vectors, device);
        assert_eq!(index.search_with(&queries, 10, options).unwrap(), exact, "{description} on {device}");
        assert_ne!(index.search(&queries, 10).unwrap(), exact, "{description} on {device}");
        let few = Selector::range(0..3).unwrap();
        assert_eq!(index.search_with(&queries, 10, options.selector(&few)).unwrap().hits(0).count(), 3);
        index.set_parameter(name, value).unwrap();
        assert_eq!(index.search(&queries, 10).unwrap(), exact, "{description} on {device}");
    }
}

#[test]
fn tuning_sets_what_reaches_the_goal() {
    let (vectors, queries) = (random_vectors(400, 1), random_vectors(20, 2));
    let exact = filled("Flat", &vectors, Device::Cpu);
    for device in devices() {
        let index = filled("IVF8,Flat", &vectors, device);
        let tuning = index.tune(&queries, 10, 1.0, Some(&exact), Options::new()).unwrap();
        assert!(tuning.nprobe > Some(1) && tuning.rerank_factor.is_none() && tuning.recall >= 1.0, "{tuning:?}");
        assert_eq!(index.search(&queries, 10).unwrap(), exact.search(&queries, 10).unwrap());
        assert_fails!(index.tune(&queries, 10, 1.0, Some(&line(device)), Options::new()), InvalidArgument, "exact");
    }
}
