/* Finds the 10 nearest of Fashion-MNIST's 60,000 training images for its 10,000 test images, or 1,000 on the CPU. */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <nearside/nearside.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zlib.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, K = 10, SHOWN = 3, CHECKED = 100, CPU_QUERIES = 1000, MOST_IMAGES = 1000000 };

typedef struct {
  idx_t count;
  unsigned char* pixels;
} Images;

static void quit(const char* what, const char* why) {
  fprintf(stderr, "fashion_mnist: %s: %s\n", what, why);
  exit(1);
}

static void check(nearside_status status) {
  if (status != NEARSIDE_OK) quit(nearside_status_name(status), faiss_get_last_error());
}

static void* allocate(size_t bytes) {
  void* memory = malloc(bytes);
  if (memory == NULL) quit("malloc", "out of memory");
  return memory;
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static idx_t big_endian(const unsigned char* bytes) {
  return (idx_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/* The file holds four big-endian numbers (a tag, the count, the height and the width), and then a byte a pixel. */
static Images read_images(const char* folder, const char* name) {
  char path[4096];
  if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) quit(folder, "the path is too long");
  gzFile file = gzopen(path, "rb");
  if (file == NULL) {
    quit(path, errno == ENOENT ? "no such file; install dataset-fashion-mnist, or name the folder that has it"
                               : strerror(errno));
  }
  unsigned char header[16];
  if (gzread(file, header, sizeof header) != sizeof header || big_endian(header) != 0x803 ||
      big_endian(header + 8) != SIDE || big_endian(header + 12) != SIDE) {
    quit(path, "not an IDX file of 28 x 28 images");
  }
  Images images = {big_endian(header + 4), NULL};
  if (images.count < K || images.count > MOST_IMAGES) quit(path, "it must hold from 10 to 1,000,000 images");
  const int bytes = (int)images.count * PIXELS;
  images.pixels = allocate(bytes + 1);
  /* Asking for a byte more makes zlib read on to the checksum. */
  if (gzread(file, images.pixels, bytes + 1) != bytes || gzclose(file) != Z_OK) quit(path, "truncated or damaged");
  return images;
}

/* Returns whether it is a GPU. */
static int print_device(const FaissIndex* index) {
  int device = 0;
  check(nearside_index_device(index, &device));
  nearside_device_facts facts = {0};
  facts.size = sizeof facts;
  if (device != NEARSIDE_DEVICE_CPU) {
    check(nearside_device_describe(device, &facts));
    printf("Device: GPU %d, %s\n", device, facts.name);
  } else if (nearside_device_describe(0, &facts) == NEARSIDE_OK) {
    printf("Device: the CPU, since this build has no code for the %s\n", facts.name);
  } else {
    printf("Device: the CPU, since there is no GPU to use (%s)\n", faiss_get_last_error());
  }
  return device != NEARSIDE_DEVICE_CPU;
}

/* Whether a plain loop finds the same neighbours at the same distances. It counts in integers; float32 is as exact
 * below 2^24, where the distances between neighbouring images lie. */
static int plain_loop_agrees(const Images* base, const unsigned char* query, const idx_t* labels,
                             const float* distances) {
  int best[K + 1] = {0};
  idx_t best_labels[K + 1] = {0};
  for (idx_t i = 0; i < base->count; ++i) {
    const unsigned char* image = base->pixels + i * PIXELS;
    int distance = 0;
    for (int j = 0; j < PIXELS; ++j) distance += (query[j] - image[j]) * (query[j] - image[j]);
    int rank = i < K ? (int)i : K;
    for (; rank > 0 && distance < best[rank - 1]; --rank) {
      best[rank] = best[rank - 1];
      best_labels[rank] = best_labels[rank - 1];
    }
    best[rank] = distance;
    best_labels[rank] = i;
  }
  for (int rank = 0; rank < K; ++rank) {
    if (labels[rank] != best_labels[rank] || distances[rank] != (float)best[rank]) return 0;
  }
  return 1;
}

int main(int argc, char** argv) {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) quit("usage", "fashion_mnist [FOLDER]");
  const char* folder = argc == 2 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const Images base = read_images(folder, "train-images-idx3-ubyte.gz");
  Images queries = read_images(folder, "t10k-images-idx3-ubyte.gz");
  float* distances = allocate(queries.count * K * sizeof *distances);
  idx_t* labels = allocate(queries.count * K * sizeof *labels);

  FaissIndex* index = NULL;
  check(nearside_index_new(&index, PIXELS, "Flat", METRIC_L2, NEARSIDE_DEVICE_AUTO, NULL));
  if (!print_device(index) && queries.count > CPU_QUERIES) queries.count = CPU_QUERIES;

  nearside_call_options options = {0};
  options.size = sizeof options;
  options.element = NEARSIDE_ELEMENT_U8;
  double start = milliseconds();
  check(nearside_index_add(index, base.count, base.pixels, NULL, &options));
  printf("Added %ld images of %d pixels in %.1f ms\n", (long)base.count, PIXELS, milliseconds() - start);

  /* The first search also loads kernels and allocates scratch memory. */
  for (int run = 0; run < 2; ++run) {
    start = milliseconds();
    check(nearside_index_search(index, queries.count, queries.pixels, K, distances, labels, &options));
    printf("Found the %d nearest for %ld queries in %.1f ms (%s)\n", K, (long)queries.count, milliseconds() - start,
           run == 0 ? "first search" : "again");
  }
  for (int i = 0; i < SHOWN; ++i) {
    printf("  query %d:", i);
    for (int j = 0; j < SHOWN; ++j) printf("  image %5ld at %7.0f", (long)labels[i * K + j], distances[i * K + j]);
    printf("\n");
  }

  int agreed = 0;
  const int checked = queries.count < CHECKED ? (int)queries.count : CHECKED;
  for (int i = 0; i < checked; ++i) {
    const idx_t query = i * queries.count / checked;
    agreed += plain_loop_agrees(&base, queries.pixels + query * PIXELS, labels + query * K, distances + query * K);
  }
  printf("Check %s: a plain loop gives the same neighbours and distances for %d of %d sampled queries\n",
         agreed == checked ? "passed" : "FAILED", agreed, checked);

  faiss_Index_free(index);
  free(labels);
  free(distances);
  free(queries.pixels);
  free(base.pixels);
  return agreed == checked ? 0 : 1;
}
