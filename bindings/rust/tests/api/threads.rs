use std::sync::Arc;
use std::thread;

use nearside::{BinaryIndex, Buffer, Error, Filter, Index, Neighbours, Resources, SearchOptions, Selector, Vectors};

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
