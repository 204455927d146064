/* The public interface as strict C99, with the values and layouts that compiled programs depend on. */
#include <stdio.h>

#include "nearside/nearside.h"

#define JOIN(a, b) a##b
#define NUMBERED(name, line) JOIN(name, line)
#define FIXED(expression, value) typedef char NUMBERED(fixed_on_line_, __LINE__)[(expression) == (value) ? 1 : -1]

FIXED(sizeof(idx_t), 8);
FIXED(sizeof(FaissMetricType), 4);
FIXED(sizeof(FaissIndicesOptions), 4);
FIXED(METRIC_INNER_PRODUCT, 0);
FIXED(METRIC_L2, 1);
FIXED(UNKNOWN_EXCEPT, -1);
FIXED(FAISS_EXCEPT, -2);
FIXED(STD_EXCEPT, -4);
FIXED(INDICES_64_BIT, 3);

FIXED(NEARSIDE_OK, 0);
FIXED(NEARSIDE_INVALID_ARGUMENT, 1);
FIXED(NEARSIDE_OUT_OF_MEMORY, 2);
FIXED(NEARSIDE_OVER_BUDGET, 3);
FIXED(NEARSIDE_NO_DEVICE, 4);
FIXED(NEARSIDE_DEVICE_FAULT, 5);
FIXED(NEARSIDE_IO_ERROR, 6);
FIXED(NEARSIDE_CORRUPT_FILE, 7);
FIXED(NEARSIDE_UNSUPPORTED, 8);
FIXED(NEARSIDE_BUSY, 9);
FIXED(NEARSIDE_DEADLINE_PASSED, 10);
FIXED(NEARSIDE_INTERNAL_ERROR, 11);
FIXED(NEARSIDE_DEVICE_CPU, -1);
FIXED(NEARSIDE_DEVICE_AUTO, -2);
FIXED(NEARSIDE_ELEMENT_F32, 0);
FIXED(NEARSIDE_ELEMENT_F16, 1);
FIXED(NEARSIDE_ELEMENT_BF16, 2);
FIXED(NEARSIDE_ELEMENT_I8, 3);
FIXED(NEARSIDE_ELEMENT_U8, 4);

FIXED(offsetof(nearside_call_options, element), 8);
FIXED(offsetof(nearside_call_options, use_stream), 12);
FIXED(offsetof(nearside_call_options, stream), 16);
FIXED(offsetof(nearside_call_options, row_stride), 24);
FIXED(offsetof(nearside_call_options, timeout_ns), 32);
FIXED(offsetof(nearside_call_options, params), 40);
FIXED(offsetof(nearside_call_options, filters), 48);
FIXED(offsetof(nearside_call_options, filter_count), 56);
FIXED(offsetof(nearside_device_facts, major), 264);
FIXED(offsetof(nearside_device_facts, shared_bytes_per_block), 296);
FIXED(sizeof(nearside_memory_statistics), 280);
FIXED(offsetof(nearside_statistics, queries), 848);
FIXED(offsetof(nearside_statistics, stack_overflows), 912);

int main(void) {
  const float rows[] = {0, 0, 3, 4};
  const float query[] = {3, 3};
  float distance = 0;
  idx_t label = 0;
  FaissIndexFlatL2* index = NULL; /* A derived handle needs no cast. */
  if (faiss_IndexFlatL2_new_with(&index, 2) != 0 || faiss_Index_add(index, 2, rows) != 0 ||
      nearside_index_search(index, 1, query, 1, &distance, &label, NULL) != NEARSIDE_OK) {
    fprintf(stderr, "%s\n", faiss_get_last_error());
    return 1;
  }
  faiss_Index_free(index);
  printf("label %d at distance %g\n", (int)label, distance);
  return label == 1 && distance == 1 ? 0 : 1;
}
