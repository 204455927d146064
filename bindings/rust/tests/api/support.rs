use std::path::PathBuf;
use std::{env, fs, process};

use nearside::{Device, Hit, Index, Metric};

pub const DIM: usize = 16;

/// Asserts that a call failed with that variant, and that its message has those words.
macro_rules! assert_fails {
    ($call:expr, $variant:ident, $words:expr) => {
        match $call.map(drop) {
            Err(error @ nearside::Error::$variant(_)) => assert!(error.to_string().contains($words), "{error}"),
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}

pub fn has_gpu() -> bool {
    let found = nearside::gpu_info(0);
    let required = env::var_os("NEARSIDE_REQUIRE_GPU") == Some("1".into());
    assert!(found.is_ok() || !required, "NEARSIDE_REQUIRE_GPU is 1, but: {found:?}");
    found.is_ok()
}

/// The CPU, and GPU 0 if there is one. Each is printed at its turn, so that a failure's output names it.
pub fn devices() -> impl Iterator<Item = Device> {
    let count = if has_gpu() { 2 } else { 1 };
    [Device::Cpu, Device::Gpu(0)].into_iter().take(count).inspect(|device| println!("on {device}"))
}

pub fn random_bytes(count: usize, mut state: u64) -> Vec<u8> {
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 56) as u8
    };
    (0..count).map(|_| next()).collect()
}

/// Whole numbers below 256, whose distances are exact in any order of summing.
pub fn random_vectors(count: usize, seed: u64) -> Vec<f32> {
    random_bytes(count * DIM, seed).into_iter().map(f32::from).collect()
}

/// Every vector, nearest first, by a plain loop.
pub fn ranked(vectors: &[f32], query: &[f32]) -> Vec<Hit> {
    let distance = |row: &[f32]| row.iter().zip(query).map(|(a, b)| (a - b) * (a - b)).sum();
    let mut hits: Vec<Hit> =
        vectors.chunks(DIM).zip(0..).map(|(row, id)| Hit { id, distance: distance(row) }).collect();
    hits.sort_by(|a, b| a.distance.total_cmp(&b.distance));
    hits
}

pub fn filled(description: &str, vectors: &[f32], device: Device) -> Index {
    let index = Index::new(DIM, description, Metric::L2, device).unwrap();
    index.train(vectors).unwrap();
    index.add(vectors).unwrap();
    index
}

/// The points 0 to 9 of a line, each with itself as its id.
pub fn line(device: Device) -> Index {
    let index = Index::new(1, "IDMap2,Flat", Metric::L2, device).unwrap();
    index.add_with_ids(&[0u8, 1, 2, 3, 4, 5, 6, 7, 8, 9], &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]).unwrap();
    index
}

pub fn ids<D>(hits: impl Iterator<Item = Hit<D>>) -> Vec<i64> {
    hits.map(|hit| hit.id).collect()
}

pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new(name: &str) -> Self {
        let path = env::temp_dir().join(format!("nearside-rust-{}-{name}", process::id()));
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
