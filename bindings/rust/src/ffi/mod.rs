//! The part of the C interface that the crate uses, under the headers' names.

#![allow(non_camel_case_types, non_upper_case_globals)]

#[cfg(test)]
mod against_headers;
#[macro_use]
mod declare;

use std::os::raw::{c_char, c_int, c_uint, c_void};

constants! {
    NEARSIDE_OK: c_int = 0;
    NEARSIDE_INVALID_ARGUMENT: c_int = 1;
    NEARSIDE_OUT_OF_MEMORY: c_int = 2;
    NEARSIDE_OVER_BUDGET: c_int = 3;
    NEARSIDE_NO_DEVICE: c_int = 4;
    NEARSIDE_DEVICE_FAULT: c_int = 5;
    NEARSIDE_IO_ERROR: c_int = 6;
    NEARSIDE_CORRUPT_FILE: c_int = 7;
    NEARSIDE_UNSUPPORTED: c_int = 8;
    NEARSIDE_BUSY: c_int = 9;
    NEARSIDE_DEADLINE_PASSED: c_int = 10;
    NEARSIDE_INTERNAL_ERROR: c_int = 11;
    NEARSIDE_CANCELLED: c_int = 12;

    NEARSIDE_DEVICE_CPU: c_int = -1;
    NEARSIDE_DEVICE_AUTO: c_int = -2;
    NEARSIDE_SHARDS: c_int = 0;
    NEARSIDE_REPLICAS: c_int = 1;
    NEARSIDE_DESCRIPTION_BYTES: usize = 2048;

    METRIC_INNER_PRODUCT: c_uint = 0;
    METRIC_L2: c_uint = 1;
    METRIC_L1: c_uint = 2;
    METRIC_Linf: c_uint = 3;
    METRIC_Lp: c_uint = 4;
    METRIC_Canberra: c_uint = 20;
    METRIC_BrayCurtis: c_uint = 21;
    METRIC_JensenShannon: c_uint = 22;

    NEARSIDE_ELEMENT_F32: i32 = 0;
    NEARSIDE_ELEMENT_F16: i32 = 1;
    NEARSIDE_ELEMENT_BF16: i32 = 2;
    NEARSIDE_ELEMENT_I8: i32 = 3;
    NEARSIDE_ELEMENT_U8: i32 = 4;

    NEARSIDE_MEMORY_DEVICE: c_int = 0;
    NEARSIDE_MEMORY_PINNED: c_int = 1;
    NEARSIDE_MEMORY_HOST: c_int = 2;
    NEARSIDE_UNLIMITED: usize = usize::MAX;

    NEARSIDE_PURPOSE_ROWS: usize = 0;
    NEARSIDE_PURPOSE_IDS: usize = 1;
    NEARSIDE_PURPOSE_FILTERS: usize = 2;
    NEARSIDE_PURPOSE_SCRATCH: usize = 3;
    NEARSIDE_PURPOSE_STAGING: usize = 4;
    NEARSIDE_PURPOSE_BUFFERS: usize = 5;
    NEARSIDE_PURPOSE_SLOTS: usize = 16;

    NEARSIDE_BUFFER_DEVICE: i32 = 0;
    NEARSIDE_BUFFER_PINNED: i32 = 1;
    NEARSIDE_BUFFER_MANAGED: i32 = 2;
    NEARSIDE_BUFFER_HOST: i32 = 3;
}

opaque! {
    FaissIndex FaissIndexBinary FaissGpuResourcesProvider FaissParameterSpace FaissSearchParameters
    FaissRangeSearchResult FaissIDSelector FaissIDSelectorRange FaissIDSelectorBatch FaissIDSelectorBitmap
    FaissIDSelectorNot FaissIDSelectorAnd FaissIDSelectorOr FaissIDSelectorXOr FaissIOReader FaissIOWriter
    FaissCustomIOReader FaissCustomIOWriter nearside_filter nearside_buffer nearside_order nearside_reduction
}

structs! {
    nearside_call_options {
        size: usize,
        element: i32,
        use_stream: i32,
        stream: *mut c_void,
        row_stride: usize,
        timeout_ns: i64,
        params: *const FaissSearchParameters,
        filters: *const *const nearside_filter,
        filter_count: usize,
        rerank_factor: f64,
        progress: nearside_progress_callback,
        progress_context: *mut c_void,
        interrupt: nearside_interrupt_callback,
        interrupt_context: *mut c_void,
        reduction: *const nearside_reduction,
    }
    nearside_document_queries {
        size: usize,
        count: i64,
        vectors: *const c_void,
        limits: *const i64,
        weights: *const f32,
        candidates: *const i64,
        candidate_limits: *const i64,
    }
    nearside_tuning {
        size: usize,
        nprobe: usize,
        rerank_factor: f64,
        recall: f64,
        seconds: f64,
        ef_search: usize,
    }
    nearside_device_facts {
        size: usize,
        name: [c_char; 256],
        major: i32,
        minor: i32,
        multiprocessors: u64,
        total_bytes: u64,
        l2_bytes: u64,
        shared_bytes_per_block: u64,
    }
    nearside_usage {
        live_bytes: u64,
        peak_bytes: u64,
    }
    nearside_memory_statistics {
        budget_bytes: u64,
        total: nearside_usage,
        by_purpose: [nearside_usage; NEARSIDE_PURPOSE_SLOTS],
    }
    nearside_statistics {
        size: usize,
        device: nearside_memory_statistics,
        pinned: nearside_memory_statistics,
        host: nearside_memory_statistics,
        queries: u64,
        batches: u64,
        merged_calls: u64,
        largest_batch: u64,
        queued_ns: u64,
        refused_calls: u64,
        survivors: u64,
        slow_path_queries: u64,
        stack_overflows: u64,
    }
    nearside_index_counts {
        size: usize,
        rows: u64,
        dead_rows: u64,
        segments: u64,
        changes: u64,
        merges: u64,
        merged_rows: u64,
        merges_put_off: u64,
    }
    nearside_buffer_options {
        size: usize,
        kind: i32,
        device: i32,
        use_stream: i32,
        read_only: i32,
        stream: *mut c_void,
    }
    nearside_buffer_facts {
        size: usize,
        data: *mut c_void,
        bytes: usize,
        kind: i32,
        device: i32,
        use_stream: i32,
        read_only: i32,
        stream: *mut c_void,
    }
}

callbacks! {
    fn nearside_interrupt_callback(context: *mut c_void) -> c_int;
    fn nearside_progress_callback(context: *mut c_void, stage: *const c_char, done: i64, total: i64) -> c_int;
    fn nearside_read_callback(context: *mut c_void, bytes: *mut c_void, size: usize) -> i64;
    fn nearside_write_callback(context: *mut c_void, bytes: *const c_void, size: usize) -> c_int;
    fn fread_callback(bytes: *mut c_void, size: usize, count: usize) -> usize;
    fn fwrite_callback(bytes: *const c_void, size: usize, count: usize) -> usize;
}

functions! {
    fn nearside_version() -> *const c_char;
    fn nearside_last_status() -> c_int;
    fn nearside_last_message() -> *const c_char;
    fn nearside_device_count(count: *mut c_int) -> c_int;
    fn nearside_device_describe(device: c_int, facts: *mut nearside_device_facts) -> c_int;

    fn faiss_StandardGpuResources_new(out: *mut *mut FaissGpuResourcesProvider) -> c_int;
    fn faiss_StandardGpuResources_free(resources: *mut FaissGpuResourcesProvider);
    fn faiss_StandardGpuResources_setTempMemory(resources: *mut FaissGpuResourcesProvider, bytes: usize) -> c_int;
    fn faiss_StandardGpuResources_setPinnedMemory(resources: *mut FaissGpuResourcesProvider, bytes: usize) -> c_int;
    fn nearside_resources_set_budget(resources: *mut FaissGpuResourcesProvider, memory: c_int, bytes: usize) -> c_int;
    fn nearside_resources_trim(resources: *mut FaissGpuResourcesProvider) -> c_int;
    fn nearside_resources_statistics(resources: *mut FaissGpuResourcesProvider, out: *mut nearside_statistics) -> c_int;

    fn nearside_index_new(out: *mut *mut FaissIndex, d: c_int, description: *const c_char, metric: c_uint,
        device: c_int, resources: *mut FaissGpuResourcesProvider) -> c_int;
    fn nearside_index_copy(out: *mut *mut FaissIndex, source: *const FaissIndex, device: c_int,
        resources: *mut FaissGpuResourcesProvider) -> c_int;
    fn faiss_Index_free(index: *mut FaissIndex);
    fn faiss_Index_d(index: *const FaissIndex) -> c_int;
    fn faiss_Index_is_trained(index: *const FaissIndex) -> c_int;
    fn faiss_Index_ntotal(index: *const FaissIndex) -> i64;
    fn faiss_Index_metric_type(index: *const FaissIndex) -> c_uint;
    fn faiss_Index_reset(index: *mut FaissIndex) -> c_int;
    fn faiss_Index_remove_ids(index: *mut FaissIndex, selector: *const FaissIDSelector, removed: *mut usize) -> c_int;
    fn faiss_Index_reconstruct(index: *const FaissIndex, id: i64, out: *mut f32) -> c_int;
    fn nearside_index_device(index: *const FaissIndex, device: *mut c_int) -> c_int;
    fn nearside_index_describe(index: *const FaissIndex, text: *mut c_char, capacity: usize) -> c_int;
    fn nearside_index_setting(index: *const FaissIndex, name: *const c_char, value: *mut f64) -> c_int;
    fn nearside_index_contains(index: *const FaissIndex, n: i64, ids: *const i64, found: *mut u8) -> c_int;
    fn nearside_index_ids(index: *const FaissIndex, capacity: i64, ids: *mut i64, count: *mut i64) -> c_int;
    fn nearside_index_merge(index: *mut FaissIndex, other: *const FaissIndex) -> c_int;
    fn nearside_index_distribute(out: *mut *mut FaissIndex, source: *const FaissIndex, layout: c_int, count: usize,
        devices: *const c_int, resources: *const *mut FaissGpuResourcesProvider) -> c_int;
    fn nearside_index_estimate(index: *const FaissIndex, n: i64, device: *mut usize, host: *mut usize) -> c_int;
    fn nearside_index_reserve(index: *mut FaissIndex, n: i64) -> c_int;
    fn nearside_index_rerank_on_host(index: *mut FaissIndex, on_host: c_int) -> c_int;
    fn nearside_index_trim(index: *mut FaissIndex) -> c_int;
    fn nearside_index_statistics(index: *const FaissIndex, out: *mut nearside_index_counts) -> c_int;
    fn nearside_index_warm_up(index: *const FaissIndex, n: i64, k: i64) -> c_int;
    fn nearside_index_set_queue_limit(index: *mut FaissIndex, calls: usize) -> c_int;
    fn nearside_index_add(index: *mut FaissIndex, n: i64, x: *const c_void, ids: *const i64,
        options: *const nearside_call_options) -> c_int;
    fn nearside_index_upsert(index: *mut FaissIndex, n: i64, x: *const c_void, ids: *const i64,
        options: *const nearside_call_options) -> c_int;
    fn nearside_index_search(index: *const FaissIndex, n: i64, x: *const c_void, k: i64, distances: *mut f32,
        labels: *mut i64, options: *const nearside_call_options) -> c_int;
    fn nearside_index_range_search(index: *const FaissIndex, n: i64, x: *const c_void, radius: f32,
        result: *mut FaissRangeSearchResult, options: *const nearside_call_options) -> c_int;
    fn nearside_index_train(index: *mut FaissIndex, n: i64, x: *const c_void, options: *const nearside_call_options)
        -> c_int;
    fn nearside_index_tune(index: *mut FaissIndex, n: i64, x: *const c_void, k: i64, recall: f64,
        exact: *const FaissIndex, result: *mut nearside_tuning, options: *const nearside_call_options) -> c_int;

    fn nearside_index_search_documents(index: *const FaissIndex, queries: *const nearside_document_queries, k: i64,
        scores: *mut f32, ids: *mut i64, matches: *mut i64, options: *const nearside_call_options) -> c_int;
    fn nearside_index_upsert_documents(index: *mut FaissIndex, n: i64, x: *const c_void, ids: *const i64,
        options: *const nearside_call_options) -> c_int;
    fn nearside_index_tune_documents(index: *mut FaissIndex, queries: *const nearside_document_queries, k: i64,
        recall: f64, exact: *const FaissIndex, result: *mut nearside_tuning, options: *const nearside_call_options)
        -> c_int;

    fn nearside_index_save(index: *const FaissIndex, path: *const c_char, options: *const nearside_call_options)
        -> c_int;
    fn nearside_index_load(out: *mut *mut FaissIndex, path: *const c_char, device: c_int,
        resources: *mut FaissGpuResourcesProvider, options: *const nearside_call_options) -> c_int;
    fn nearside_index_load_rerank_in_file(out: *mut *mut FaissIndex, path: *const c_char, device: c_int,
        resources: *mut FaissGpuResourcesProvider, options: *const nearside_call_options) -> c_int;
    fn nearside_index_rerank_in_file(index: *mut FaissIndex, folder: *const c_char) -> c_int;
    fn nearside_index_open_durable(out: *mut *mut FaissIndex, path: *const c_char, d: c_int, description: *const c_char,
        metric: c_uint, device: c_int, resources: *mut FaissGpuResourcesProvider,
        options: *const nearside_call_options) -> c_int;
    fn nearside_index_checkpoint(index: *mut FaissIndex, options: *const nearside_call_options) -> c_int;
    fn nearside_index_set_log_limit(index: *mut FaissIndex, bytes: usize) -> c_int;
    fn nearside_index_write(index: *const FaissIndex, write: nearside_write_callback, context: *mut c_void,
        options: *const nearside_call_options) -> c_int;
    fn nearside_index_read(out: *mut *mut FaissIndex, read: nearside_read_callback, context: *mut c_void,
        device: c_int, resources: *mut FaissGpuResourcesProvider, options: *const nearside_call_options) -> c_int;

    fn faiss_index_binary_factory(out: *mut *mut FaissIndexBinary, d: c_int, description: *const c_char) -> c_int;
    fn nearside_binary_index_copy(out: *mut *mut FaissIndexBinary, source: *const FaissIndexBinary, device: c_int,
        resources: *mut FaissGpuResourcesProvider) -> c_int;
    fn faiss_IndexBinary_free(index: *mut FaissIndexBinary);
    fn faiss_IndexBinary_d(index: *const FaissIndexBinary) -> c_int;
    fn faiss_IndexBinary_is_trained(index: *const FaissIndexBinary) -> c_int;
    fn faiss_IndexBinary_ntotal(index: *const FaissIndexBinary) -> i64;
    fn faiss_IndexBinary_train(index: *mut FaissIndexBinary, n: i64, x: *const u8) -> c_int;
    fn faiss_IndexBinary_add(index: *mut FaissIndexBinary, n: i64, x: *const u8) -> c_int;
    fn faiss_IndexBinary_add_with_ids(index: *mut FaissIndexBinary, n: i64, x: *const u8, ids: *const i64) -> c_int;
    fn faiss_IndexBinary_reset(index: *mut FaissIndexBinary) -> c_int;
    fn faiss_IndexBinary_remove_ids(index: *mut FaissIndexBinary, selector: *const FaissIDSelector,
        removed: *mut usize) -> c_int;
    fn faiss_IndexBinary_search_with_params(index: *const FaissIndexBinary, n: i64, x: *const u8, k: i64,
        params: *const FaissSearchParameters, distances: *mut i32, labels: *mut i64) -> c_int;
    fn faiss_IndexBinary_range_search(index: *const FaissIndexBinary, n: i64, x: *const u8, radius: c_int,
        result: *mut FaissRangeSearchResult) -> c_int;
    fn faiss_IndexBinary_reconstruct(index: *const FaissIndexBinary, id: i64, out: *mut u8) -> c_int;

    fn faiss_write_index_binary_fname(index: *const FaissIndexBinary, path: *const c_char) -> c_int;
    fn faiss_read_index_binary_fname(path: *const c_char, flags: c_int, out: *mut *mut FaissIndexBinary) -> c_int;
    fn faiss_write_index_binary_custom(index: *const FaissIndexBinary, writer: *mut FaissIOWriter) -> c_int;
    fn faiss_read_index_binary_custom(reader: *mut FaissIOReader, flags: c_int, out: *mut *mut FaissIndexBinary)
        -> c_int;
    fn faiss_CustomIOReader_new(out: *mut *mut FaissCustomIOReader, read: fread_callback) -> c_int;
    fn faiss_CustomIOWriter_new(out: *mut *mut FaissCustomIOWriter, write: fwrite_callback) -> c_int;
    fn faiss_CustomIOReader_free(reader: *mut FaissCustomIOReader);
    fn faiss_CustomIOWriter_free(writer: *mut FaissCustomIOWriter);

    fn faiss_ParameterSpace_new(out: *mut *mut FaissParameterSpace) -> c_int;
    fn faiss_ParameterSpace_free(space: *mut FaissParameterSpace);
    fn faiss_ParameterSpace_set_index_parameter(space: *const FaissParameterSpace, index: *mut FaissIndex,
        name: *const c_char, value: f64) -> c_int;
    fn faiss_ParameterSpace_set_index_parameter_binary(space: *const FaissParameterSpace,
        index: *mut FaissIndexBinary, name: *const c_char, value: f64) -> c_int;

    fn faiss_SearchParameters_new(out: *mut *mut FaissSearchParameters, selector: *mut FaissIDSelector) -> c_int;
    fn faiss_SearchParametersIVF_new_with(out: *mut *mut FaissSearchParameters, selector: *mut FaissIDSelector,
        nprobe: usize, max_codes: usize) -> c_int;
    fn faiss_SearchParametersHNSW_new_with(out: *mut *mut FaissSearchParameters, selector: *mut FaissIDSelector,
        ef_search: c_int) -> c_int;
    fn faiss_SearchParameters_free(params: *mut FaissSearchParameters);

    fn faiss_RangeSearchResult_new(out: *mut *mut FaissRangeSearchResult, queries: i64) -> c_int;
    fn faiss_RangeSearchResult_free(result: *mut FaissRangeSearchResult);
    fn faiss_RangeSearchResult_lims(result: *mut FaissRangeSearchResult, limits: *mut *mut usize);
    fn faiss_RangeSearchResult_labels(result: *mut FaissRangeSearchResult, labels: *mut *mut i64,
        distances: *mut *mut f32);

    fn faiss_IDSelectorRange_new(out: *mut *mut FaissIDSelectorRange, start: i64, end: i64) -> c_int;
    fn faiss_IDSelectorBatch_new(out: *mut *mut FaissIDSelectorBatch, n: usize, ids: *const i64) -> c_int;
    fn faiss_IDSelectorBitmap_new(out: *mut *mut FaissIDSelectorBitmap, n: usize, bitmap: *const u8) -> c_int;
    fn faiss_IDSelectorNot_new(out: *mut *mut FaissIDSelectorNot, operand: *const FaissIDSelector) -> c_int;
    fn faiss_IDSelectorAnd_new(out: *mut *mut FaissIDSelectorAnd, left: *const FaissIDSelector,
        right: *const FaissIDSelector) -> c_int;
    fn faiss_IDSelectorOr_new(out: *mut *mut FaissIDSelectorOr, left: *const FaissIDSelector,
        right: *const FaissIDSelector) -> c_int;
    fn faiss_IDSelectorXOr_new(out: *mut *mut FaissIDSelectorXOr, left: *const FaissIDSelector,
        right: *const FaissIDSelector) -> c_int;
    fn faiss_IDSelector_is_member(selector: *const FaissIDSelector, id: i64) -> c_int;
    fn faiss_IDSelector_free(selector: *mut FaissIDSelector);
    fn nearside_filter_new(out: *mut *mut nearside_filter, index: *const FaissIndex, selector: *const FaissIDSelector)
        -> c_int;
    fn nearside_filter_free(filter: *mut nearside_filter);

    fn nearside_buffer_new(out: *mut *mut nearside_buffer, resources: *mut FaissGpuResourcesProvider, bytes: usize,
        options: *const nearside_buffer_options) -> c_int;
    fn nearside_buffer_free(buffer: *mut nearside_buffer);
    fn nearside_buffer_describe(buffer: *const nearside_buffer, facts: *mut nearside_buffer_facts) -> c_int;
    fn nearside_buffer_write(buffer: *mut nearside_buffer, offset: usize, from: *const c_void, bytes: usize,
        order: *const nearside_order) -> c_int;
    fn nearside_buffer_read(buffer: *const nearside_buffer, offset: usize, to: *mut c_void, bytes: usize,
        order: *const nearside_order) -> c_int;
    fn nearside_buffer_copy(to: *mut nearside_buffer, to_offset: usize, from: *const nearside_buffer,
        from_offset: usize, bytes: usize, order: *const nearside_order) -> c_int;
    fn nearside_buffer_fill(buffer: *mut nearside_buffer, offset: usize, bytes: usize, pattern: *const c_void,
        pattern_bytes: usize, order: *const nearside_order) -> c_int;
    fn nearside_buffer_migrate(buffer: *mut nearside_buffer, device: c_int, order: *const nearside_order) -> c_int;
}
