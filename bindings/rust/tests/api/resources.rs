use nearside::{Device, Index, Memory, MemoryStatistics, Metric, Resources, Selector};

use crate::support::*;

fn held(resources: &Resources, device: Device) -> MemoryStatistics {
    let statistics = resources.statistics().unwrap();
    match device {
        Device::Cpu => statistics.host,
        _ => statistics.device,
    }
}

#[test]
fn the_version_has_three_numbers() {
    assert_eq!(nearside::version().split('.').filter_map(|part| part.parse::<u32>().ok()).count(), 3);
}

#[test]
fn auto_takes_a_gpu_that_is_there_and_no_other_is_found() {
    let count = nearside::gpu_count().unwrap();
    assert_eq!(count > 0, has_gpu());
    assert_eq!(line(Device::Auto).device(), if count > 0 { Device::Gpu(0) } else { Device::Cpu });
    for info in (0..count).map(|number| nearside::gpu_info(number).unwrap()) {
        assert!(!info.name.is_empty() && info.compute_capability.0 >= 8 && info.total_bytes > info.l2_bytes);
    }
    assert_fails!(nearside::gpu_info(count), NoDevice, &count.to_string());
    assert_fails!(Index::new(1, "Flat", Metric::L2, Device::Gpu(count)), NoDevice, &count.to_string());
    // As a C int, this is the CPU's number.
    assert_fails!(Index::new(1, "Flat", Metric::L2, Device::Gpu(usize::MAX)), InvalidArgument, "number");
}

#[test]
fn a_budget_refuses_what_does_not_fit_until_it_is_lifted() {
    for device in devices() {
        let memory = if device == Device::Cpu { Memory::Host } else { Memory::Device };
        let resources = Resources::new().unwrap();
        resources.set_budget(memory, 1 << 20).unwrap();
        assert_eq!(held(&resources, device).budget, Some(1 << 20));
        let index = Index::new(DIM, "Flat", Metric::L2, resources.on(device)).unwrap();
        assert_fails!(index.reserve(100_000), OverBudget, "budget");

        resources.set_budget(memory, None).unwrap();
        index.reserve(100_000).unwrap();
        let (estimate, reserved) = (index.estimate(100_000).unwrap(), held(&resources, device));
        let bytes = if device == Device::Cpu { estimate.host_bytes } else { estimate.device_bytes };
        assert_eq!((reserved.budget, reserved.rows.live_bytes + reserved.ids.live_bytes), (None, bytes as u64));
        assert_fails!(resources.set_budget(memory, 1 << 20), OverBudget, "budget");
        index.trim().unwrap();
        resources.set_budget(memory, 1 << 20).unwrap();
    }
}

#[test]
fn statistics_count_searches_and_dropping_frees_everything() {
    for device in devices() {
        let resources = Resources::new().unwrap();
        resources.set_scratch_limit(8 << 20).unwrap();
        resources.set_staging_limit(0).unwrap();
        let index = line(device).copy_to(resources.clone().on(device)).unwrap();
        let filter = index.prepare(&Selector::range(0..5).unwrap()).unwrap();
        index.search(&[1.0, 2.0, 3.0], 2).unwrap();
        let (statistics, used) = (resources.statistics().unwrap(), held(&resources, device));
        assert_eq!((statistics.queries, statistics.batches, statistics.pinned.total.peak_bytes), (3, 1, 0));
        assert!(used.rows.live_bytes > 0 && used.filters.live_bytes > 0, "{used:?}");
        assert!(statistics.host.ids.live_bytes > 0, "{statistics:?}");
        drop((index, filter));
        resources.trim().unwrap();
        assert_eq!(held(&resources, device).total.live_bytes, 0);
    }
}

#[test]
fn an_index_outlives_its_resources() {
    for device in devices() {
        let index = line(device).copy_to(Resources::new().unwrap().on(device)).unwrap();
        index.warm_up(4, 2).unwrap();
        index.upsert(&[20.0], &[20]).unwrap();
        assert_eq!(index.search(&[19.0], 2).unwrap().ids(), [20, 9]);
    }
}

#[test]
fn an_index_counts_dead_rows_until_a_trim() {
    for device in devices() {
        let index = filled("Flat", &random_vectors(300, 1), device);
        index.remove(&Selector::range(3..5).unwrap()).unwrap();
        let now = index.statistics().unwrap();
        assert_eq!((now.rows, now.dead_rows, now.segments, now.changes, now.merges), (298, 2, 3, 2, 0));
        index.trim().unwrap();
        let now = index.statistics().unwrap();
        assert!(now.dead_rows == 0 && now.merges > 0 && now.merged_rows > 0, "{now:?}");
    }
}
