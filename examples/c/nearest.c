/*
 * Stores four points under ids of our own, and prints the two nearest to a query. It uses a GPU if there is one.
 *
 *   cc nearest.c -o nearest $(pkg-config --cflags --libs nearside)
 */
#include <nearside/nearside.h>
#include <stdio.h>

enum { DIMENSIONS = 2, POINTS = 4, K = 2 };

int main(void) {
  const float points[POINTS * DIMENSIONS] = {0, 0, 3, 4, 6, 8, 1, 1};
  const idx_t ids[POINTS] = {10, 20, 30, 40};
  const float query[DIMENSIONS] = {3, 3};
  float distances[K];
  idx_t nearest[K];

  FaissIndex* index = NULL;
  nearside_status status = nearside_index_new(&index, DIMENSIONS, "IDMap,Flat", METRIC_L2, NEARSIDE_DEVICE_AUTO, NULL);
  if (status == NEARSIDE_OK) status = nearside_index_add(index, POINTS, points, ids, NULL);
  if (status == NEARSIDE_OK) status = nearside_index_search(index, 1, query, K, distances, nearest, NULL);
  faiss_Index_free(index);
  if (status != NEARSIDE_OK) {
    fprintf(stderr, "%s: %s\n", nearside_status_name(status), faiss_get_last_error());
    return 1;
  }

  for (int i = 0; i < K; ++i) printf("id %lld at squared distance %g\n", (long long)nearest[i], distances[i]);
  return 0;
}
