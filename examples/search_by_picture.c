/*
 * Search by picture, all on the GPU: kernels draw pictures into an image, describe each through a sampler, and pass the
 * descriptors through a pipe into an index. Each row of the PNG is a query and then its nearest pictures.
 */
#include <nearside/nearside.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

/* A descriptor is the mean colour of each cell of a GRID x GRID grid. The last QUERIES pictures are not stored. */
enum { SIDE = 64, PICTURES = 2048, QUERIES = 8, K = 9, GRID = 8, DIM = 3 * GRID * GRID };
enum { WIDTH = (K + 1) * SIDE, HEIGHT = QUERIES * SIDE, ROW_BYTES = 1 + 4 * WIDTH };

static const char* const SOURCE =
    "#include <nearside/pipe.cuh>\n"
    "struct Packet { float descriptor[3 * GRID * GRID]; long long id; };\n"
    "__device__ float chance(unsigned picture, unsigned which) {\n"
    "  unsigned bits = (picture * 16 + which + 1) * 0x9E3779B9u;\n"
    "  for (int i = 0; i < 2; ++i) bits = (bits ^ bits >> 15) * 0x2C1B3C6Du;\n"
    "  return (bits >> 8) / 16777216.0f;\n"
    "}\n"
    /* A disc, a square or a diamond, of some colour, size and place. A block draws one row. */
    "extern \"C\" __global__ void draw(cudaSurfaceObject_t pictures) {\n"
    "  const unsigned x = threadIdx.x, y = blockIdx.x, id = blockIdx.y;\n"
    "  const float u = fabsf((x + 0.5f) / blockDim.x - 0.3f - 0.4f * chance(id, 0));\n"
    "  const float v = fabsf((y + 0.5f) / gridDim.x - 0.3f - 0.4f * chance(id, 1));\n"
    "  const float reach = id % 3 == 0 ? hypotf(u, v) : id % 3 == 1 ? fmaxf(u, v) : u + v;\n"
    "  uchar4 colour = make_uchar4(24, 24, 32, 255);\n"
    "  if (reach < 0.15f + 0.15f * chance(id, 2)) {\n"
    "    colour = make_uchar4(255 * chance(id, 3), 255 * chance(id, 4), 255 * chance(id, 5), 255);\n"
    "  }\n"
    "  surf2DLayeredwrite(colour, pictures, 4 * x, y, id);\n"
    "}\n"
    /* A thread describes one picture. Each sample lies between four texels, and the sampler averages those. */
    "extern \"C\" __global__ void describe(cudaTextureObject_t pictures, int first, int count, nearside::Pipe pipe) {\n"
    "  const int i = blockIdx.x * blockDim.x + threadIdx.x, taps = SIDE / 2, each = taps / GRID;\n"
    "  if (i >= count) return;\n"
    "  Packet packet = {{}, first + i};\n"
    "  for (int y = 0; y < taps; ++y) {\n"
    "    for (int x = 0; x < taps; ++x) {\n"
    "      const float4 seen = tex2DLayered<float4>(pictures, (x + 0.5f) / taps, (y + 0.5f) / taps, first + i);\n"
    "      float* cell = packet.descriptor + 3 * (y / each * GRID + x / each);\n"
    "      cell[0] += seen.x / (each * each);\n"
    "      cell[1] += seen.y / (each * each);\n"
    "      cell[2] += seen.z / (each * each);\n"
    "    }\n"
    "  }\n"
    "  nearside::pipe_write(pipe, packet);\n" /* The pipe has room for all, and the host checks the count. */
    "}\n";

static void quit(const char* what, const char* why) {
  fprintf(stderr, "search_by_picture: %s: %s\n", what, why);
  exit(1);
}

static void check(nearside_status status) {
  if (status != NEARSIDE_OK) quit(nearside_status_name(status), nearside_last_message());
}

static nearside_program* compile(void) {
  char side[32];
  char grid[32];
  const char* flags[] = {side, grid};
  const nearside_compile_options options = {.size = sizeof options, .flags = flags, .flag_count = 2};
  nearside_program* program = NULL;
  snprintf(side, sizeof side, "-DSIDE=%d", SIDE);
  snprintf(grid, sizeof grid, "-DGRID=%d", GRID);
  check(nearside_program_compile(&program, SOURCE, &options));
  return program;
}

static void draw(const nearside_kernel* kernel, nearside_image* pictures) {
  nearside_argument surface;
  const nearside_launch launch = {
      .size = sizeof launch, .blocks = {SIDE, PICTURES}, .threads = {SIDE}, .arguments = &surface, .argument_count = 1};
  check(nearside_image_surface_argument(pictures, 0, &surface));
  check(nearside_kernel_launch(kernel, &launch, NULL));
}

static void describe(const nearside_kernel* kernel, nearside_argument texture, int first, int count,
                     nearside_pipe* pipe) {
  nearside_argument arguments[4] = {texture, {NULL, &first, sizeof first}, {NULL, &count, sizeof count}};
  const nearside_launch launch = {.size = sizeof launch,
                                  .blocks = {(count + 31) / 32},
                                  .threads = {32},
                                  .arguments = arguments,
                                  .argument_count = 4};
  check(nearside_pipe_argument(pipe, &arguments[3]));
  check(nearside_kernel_launch(kernel, &launch, NULL));
}

/* Copies a picture straight into the rows of the PNG, each of which starts with a filter byte of 0. */
static void paste(const nearside_image* pictures, idx_t id, unsigned char* rows, size_t row, size_t column) {
  const nearside_image_region region = {
      .size = sizeof region, .origin = {0, 0, (size_t)id}, .extent = {SIDE, SIDE, 1}, .row_pitch = ROW_BYTES};
  const size_t start = row * SIDE * ROW_BYTES + 1 + column * SIDE * 4;
  check(nearside_image_read(pictures, &region, rows + start, (size_t)HEIGHT * ROW_BYTES - start, NULL));
}

static void put_number(FILE* file, unsigned long number) {
  for (int shift = 24; shift >= 0; shift -= 8) fputc((int)(number >> shift & 255), file);
}

static void put_chunk(FILE* file, const char* type, const unsigned char* data, size_t bytes) {
  put_number(file, bytes);
  fputs(type, file);
  fwrite(data, 1, bytes, file);
  put_number(file, crc32(crc32(0, (const unsigned char*)type, 4), data, (unsigned)bytes));
}

static void save_png(const char* path, const unsigned char* rows) {
  const unsigned char head[13] = {0, 0, WIDTH >> 8, WIDTH & 255, 0, 0, HEIGHT >> 8, HEIGHT & 255, 8, 6 /* RGBA */};
  uLongf bytes = compressBound((uLong)HEIGHT * ROW_BYTES);
  unsigned char* packed = malloc(bytes);
  if (packed == NULL || compress(packed, &bytes, rows, (uLong)HEIGHT * ROW_BYTES) != Z_OK) quit(path, "out of memory");
  FILE* file = fopen(path, "wb");
  if (file == NULL) quit(path, "it cannot be created");
  fputs("\x89PNG\r\n\x1a\n", file);
  put_chunk(file, "IHDR", head, sizeof head);
  put_chunk(file, "IDAT", packed, bytes);
  put_chunk(file, "IEND", head, 0);
  if (ferror(file) || fclose(file) != 0) quit(path, "it cannot be written");
  free(packed);
}

int main(int argc, char** argv) {
  const char* path = argc > 1 ? argv[1] : "nearest.png";
  const nearside_image_options shape = {.size = sizeof shape, .width = SIDE, .height = SIDE, .layers = PICTURES};
  const nearside_sampler_options smooth = {.size = sizeof smooth, .normalized = 1, .filter = NEARSIDE_FILTER_LINEAR};
  static unsigned char rows[HEIGHT * ROW_BYTES];
  FaissStandardGpuResources* resources = NULL;
  nearside_kernel* drawing = NULL;
  nearside_kernel* describing = NULL;
  nearside_image* pictures = NULL;
  nearside_sampler* sampler = NULL;
  nearside_pipe* pipe = NULL;
  FaissIndex* index = NULL;
  nearside_argument texture;
  idx_t queries[QUERIES];
  idx_t nearest[QUERIES * K];
  size_t added = 0;
  size_t searched = 0;

  nearside_program* program = compile();
  if (faiss_StandardGpuResources_new(&resources) != 0) check(nearside_last_status());
  check(nearside_kernel_new(&drawing, program, "draw", resources, 0));
  check(nearside_kernel_new(&describing, program, "describe", resources, 0));
  check(nearside_image_new(&pictures, resources, &shape));
  check(nearside_sampler_new(&sampler, resources, &smooth));
  check(nearside_image_texture_argument(pictures, sampler, &texture));
  check(nearside_pipe_new(&pipe, resources, 0, DIM * sizeof(float) + sizeof(idx_t), PICTURES));
  check(nearside_index_new(&index, DIM, "IDMap,Flat", METRIC_L2, 0, resources));

  draw(drawing, pictures);
  describe(describing, texture, 0, PICTURES - QUERIES, pipe);
  check(nearside_pipe_add(pipe, index, PICTURES, NULL, &added));
  describe(describing, texture, PICTURES - QUERIES, QUERIES, pipe);
  check(nearside_pipe_search(pipe, index, QUERIES, K, NULL, nearest, queries, NULL, &searched));
  if (added + searched != PICTURES) quit("the pipe", "descriptors are missing");

  for (size_t row = 0; row < QUERIES; ++row) {
    paste(pictures, queries[row], rows, row, 0);
    for (size_t rank = 0; rank < K; ++rank) paste(pictures, nearest[row * K + rank], rows, row, rank + 1);
  }
  save_png(path, rows);
  printf("%s shows %zu queries, each with its %d nearest of %zu pictures.\n", path, searched, K, added);

  faiss_Index_free(index);
  nearside_pipe_free(pipe);
  nearside_sampler_free(sampler);
  nearside_image_free(pictures);
  nearside_kernel_free(describing);
  nearside_kernel_free(drawing);
  nearside_program_free(program);
  faiss_StandardGpuResources_free(resources);
  return 0;
}
