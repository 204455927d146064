/*
 * Trains and fills one index over all ranks, saves it, loads it again, and has rank 0 look up vectors of every rank.
 *
 *   mpirun -n 4 --bind-to none sharded_search FOLDER
 */
#include <nearside/mpi.h>
#include <stdio.h>

enum { DIM = 32, ROWS = 5000, QUERIES = 100, K = 5 };

static float rows[ROWS][DIM], queries[QUERIES][DIM], distances[QUERIES][K];
static idx_t ids[ROWS], labels[QUERIES][K];

/* Stands in for reading the vector of an id from your own store. */
static void read_vector(idx_t id, float* vector) {
  uint64_t state = (uint64_t)id;
  for (int i = 0; i < DIM; ++i) {
    state = (state ^ state >> 29) * 0x9E3779B97F4A7C15U + 1;
    vector[i] = (float)(state >> 40) * 0x1p-24F;
  }
}

/* The ranks of a machine take its GPUs in turn. */
static int choose_device(void) {
  MPI_Comm machine;
  int place = 0, gpus = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &place);
  MPI_Comm_free(&machine);
  return nearside_device_count(&gpus) == NEARSIDE_OK && gpus > 0 ? place % gpus : NEARSIDE_DEVICE_CPU;
}

/* A call fails on all ranks or on none, so all ranks stop at the same call in a chain. */
static int build(const char* folder, int device, int rank) {
  for (int i = 0; i < ROWS; ++i) {
    ids[i] = (idx_t)rank * ROWS + i;
    read_vector(ids[i], rows[i]);
  }
  nearside_mpi_index* index = NULL;
  const int failed = nearside_mpi_index_new(&index, MPI_COMM_WORLD, DIM, "IVF64,Flat", METRIC_L2, device, NULL) ||
                     nearside_mpi_index_train(index, ROWS, rows[0], NULL) ||
                     nearside_mpi_index_add(index, ROWS, rows, ids, NULL) ||
                     nearside_mpi_index_save(index, folder, NULL);
  nearside_mpi_index_free(index);
  return failed;
}

static int look_up(const char* folder, int device) {
  nearside_mpi_index* index = NULL;
  const int failed = nearside_mpi_index_load(&index, MPI_COMM_WORLD, folder, device, NULL, NULL) ||
                     nearside_mpi_index_search(index, /*root=*/0, QUERIES, queries, K, distances[0], labels[0], NULL);
  nearside_mpi_index_free(index);
  return failed;
}

static int run(const char* folder, int rank, int ranks) {
  const idx_t total = (idx_t)ranks * ROWS, step = total / QUERIES;
  const int device = choose_device();
  for (int i = 0; rank == 0 && i < QUERIES; ++i) read_vector(i * step, queries[i]);
  if (build(folder, device, rank) || look_up(folder, device)) {
    if (rank == 0) fprintf(stderr, "%s\n", nearside_mpi_last_error());
    return 1;
  }
  if (rank != 0) return 0;
  int found = 0;
  for (int i = 0; i < QUERIES; ++i) found += labels[i][0] == i * step && distances[i][0] == 0;
  printf("%d of %d queries found themselves among %lld vectors on %d ranks\n", found, QUERIES, (long long)total, ranks);
  return found != QUERIES;
}

int main(int argc, char** argv) {
  int threads = 0, rank = 0, ranks = 0, code = 2;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threads);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc == 2) {
    code = run(argv[1], rank, ranks);
  } else if (rank == 0) {
    fprintf(stderr, "usage: mpirun -n RANKS sharded_search FOLDER\n");
  }
  MPI_Finalize();
  return code;
}
