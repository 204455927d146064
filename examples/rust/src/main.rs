//! Stores four points under ids of our own, and prints the two nearest to a query. It uses a GPU if
//! there is one. With Nearside installed, `cargo run` builds and runs it.

use nearside::{Device, Index, Metric};

fn main() -> nearside::Result<()> {
    let points = [0.0, 0.0, 3.0, 4.0, 6.0, 8.0, 1.0, 1.0];
    let index = Index::new(2, "IDMap,Flat", Metric::L2, Device::Auto)?;
    index.add_with_ids(&points, &[10, 20, 30, 40])?;

    for hit in index.search(&[3.0, 3.0], 2)?.hits(0) {
        println!("id {} at squared distance {}", hit.id, hit.distance);
    }
    Ok(())
}
