use std::ops::ControlFlow::Continue;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::thread;

use nearside::{
    BinaryIndex, Buffer, Error, Filter, Index, Neighbours, Options, Resources, SearchOptions, Selector, Vectors,
};

use crate::support::*;

/// The implementations do not compile unless the types are `Send` and `Sync`.
#[allow(dead_code)]
trait Shared: Send + Sync {}
impl Shared for (Index, BinaryIndex, Resources, Selector, Filter, Buffer<f32>, Error) {}
impl Shared for (Neighbours, SearchOptions<'_>, Vectors<'_>) {}

#[test]
fn searches_see_an_upsert_whole_or_not_at_all() {
    for device in devices() {
        let index = Arc::new(line(device));
        let filter = Arc::new(index.prepare(&Selector::range(100..102).unwrap()).unwrap());
        index.upsert(&[0.0, 0.0], &[100, 101]).unwrap();
        let searchers = [(); 8].map(|()| {
            let (index, filter) = (Arc::clone(&index), Arc::clone(&filter));
            thread::spawn(move || {
                for _ in 0..100 {
                    let found = index.search_with(&[0.0], 2, SearchOptions::new().filter(&filter)).unwrap();
                    assert_eq!((found.ids(), found.distances()[0]), (&[100, 101][..], found.distances()[1]));
                }
            })
        });
        for step in 0..100u8 {
            index.upsert(&[step, step], &[100, 101]).unwrap();
        }
        drop((index, filter));
        searchers.into_iter().for_each(|searcher| searcher.join().unwrap());
    }
}

#[test]
fn a_flag_cancels_changes_and_searches() {
    for device in devices() {
        let (index, flag) = (line(device), AtomicBool::new(false));
        let (changing, searching) = (|| Options::new().cancel_on(&flag), SearchOptions::new().cancel_on(&flag));
        let before = index.search_with(&[0.0], 100, searching).unwrap();
        flag.store(true, Ordering::Relaxed);
        assert_fails!(index.add_with(&[0.0], Some(&[77]), changing()), Cancelled, "interrupt");
        assert_fails!(index.upsert_with(&[0.0], &[77], changing()), Cancelled, "interrupt");
        assert_fails!(index.search_with(&[0.0], 1, searching), Cancelled, "interrupt");
        assert_fails!(index.range_search_with(&[0.0], 1.0, searching), Cancelled, "interrupt");
        assert_eq!(index.search(&[0.0], 100).unwrap(), before);
    }
}

#[test]
fn a_flag_that_is_set_during_a_call_cancels_it() {
    let index = Index::new(DIM, "IVF4,Flat", nearside::Metric::L2, nearside::Device::Cpu).unwrap();
    let flag = AtomicBool::new(false);
    let options = Options::new().cancel_on(&flag).progress(|_| {
        flag.store(true, Ordering::Relaxed);
        Continue(())
    });
    assert_fails!(index.train_with(&random_vectors(200, 1), options), Cancelled, "interrupt");
    assert!(!index.is_trained());
}

#[test]
fn each_thread_gets_its_own_error() {
    let index = &line(nearside::Device::Cpu);
    thread::scope(|scope| {
        for first in [1000, 2000, 3000, 4000] {
            scope.spawn(move || {
                for id in first..first + 200 {
                    assert_fails!(index.reconstruct(id), InvalidArgument, &id.to_string());
                }
            });
        }
    });
}
