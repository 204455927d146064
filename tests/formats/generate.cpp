// Saves a small index of every kind into a folder, with what each answers once it is loaded. README.md says when.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <numeric>

#include "tests/formats/answers.hpp"

namespace nearside::formats {
namespace {

constexpr int kDim = 8;
constexpr int kBits = 24;
constexpr idx_t kRows = 24;
constexpr idx_t kTrainingRows = 256;

std::vector<idx_t> scattered_ids() {
  std::vector<idx_t> ids(kRows);
  for (idx_t i = 0; i < kRows; ++i) ids[i] = (idx_t{1} << 40) + i * 37 % 101;
  return ids;
}

FaissIndex* described(const std::string& description, FaissMetricType metric = METRIC_L2) {
  FaissIndex* index = nullptr;
  succeed(faiss_index_factory(&index, kDim, description.c_str(), metric));
  return index;
}

FaissIndex* trained(FaissIndex* index, const std::vector<float>& rows = seeded_floats(kTrainingRows * kDim, 1)) {
  succeed(faiss_Index_train(index, kTrainingRows, rows.data()));
  return index;
}

FaissIndex* filled(FaissIndex* index, const std::vector<idx_t>& ids = {},
                   const std::vector<float>& rows = seeded_floats(kTrainingRows * kDim, 1)) {
  trained(index, rows);
  succeed(ids.empty() ? faiss_Index_add(index, kRows, rows.data())
                      : faiss_Index_add_with_ids(index, kRows, rows.data(), ids.data()));
  return index;
}

/// Filled with rows and ids that suit the description, and with settings other than the defaults.
FaissIndex* built(const std::string& description, FaissMetricType metric = METRIC_L2) {
  const auto has = [&](const char* part) { return description.find(part) != std::string::npos; };
  const float least = metric == METRIC_JensenShannon ? 1.0F : has("_signed") ? -128.0F : has("_direct") ? 0.0F : -8.0F;
  FaissIndex* index = filled(described(description, metric), has("IDMap") ? scattered_ids() : std::vector<idx_t>(),
                             seeded_floats(kTrainingRows * kDim, 1, least, has("_direct") ? 1 : 0.0625F));
  FaissParameterSpace* space = nullptr;
  succeed(faiss_ParameterSpace_new(&space));
  if (has("IVF")) succeed(faiss_ParameterSpace_set_index_parameter(space, index, "nprobe", 2));
  if (has("HNSW") || has("NSG")) succeed(faiss_ParameterSpace_set_index_parameter(space, index, "efSearch", 40));
  if (has("RFlat") || has("Refine")) succeed(faiss_ParameterSpace_set_index_parameter(space, index, "k_factor_rf", 3));
  faiss_ParameterSpace_free(space);
  return index;
}

FaissIndex* without(FaissIndex* index, idx_t first, idx_t end) {
  FaissIDSelectorRange* range = nullptr;
  succeed(faiss_IDSelectorRange_new(&range, first, end));
  succeed(faiss_Index_remove_ids(index, reinterpret_cast<FaissIDSelector*>(range), nullptr));
  faiss_IDSelectorRange_free(range);
  return index;
}

std::string contents_of(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

/// The process is short-lived, so no handle is freed.
class Generator {
 public:
  explicit Generator(const std::filesystem::path& folder) : folder_(folder), answers_(folder / "answers.txt") {}

  /// A checkpoint, and a log with each kind of change. The index is not closed, as if the process was killed.
  void durable() {
    const std::filesystem::path path = path_of("IVF3,SQ8.durable.index");
    const std::vector<float> rows = seeded_floats(size_t{kRows} * kDim, 3);
    const std::vector<idx_t> lists{2, 0};
    FaissIndex* index = nullptr;
    succeed(nearside_index_open_durable(&index, path.c_str(), kDim, "IVF3,SQ8", METRIC_L2, NEARSIDE_DEVICE_CPU, nullptr,
                                        nullptr));
    succeed(faiss_Index_reset(filled(index)));
    succeed(faiss_Index_add_with_ids(index, kRows, rows.data(), scattered_ids().data()));
    without(index, idx_t{1} << 40, (idx_t{1} << 40) + 30);
    succeed(nearside_index_upsert(index, 8, rows.data(), scattered_ids().data(), nullptr));
    succeed(faiss_IndexIVFScalarQuantizer_add_core(index, 2, rows.data(), nullptr, lists.data()));
    faiss_IndexIVF_set_nprobe(index, 2);
    record(path, answers_of(index));
  }

  void codes() {
    for (const std::string code : {"Flat", "SQ8", "SQ6", "SQ4", "SQfp16", "SQbf16", "SQ8_direct", "SQ8_direct_signed",
                                   "PQ2", "PQ4x4", "PQ2x5", "PQ8x1"}) {
      for (const std::string& description : {code, "IVF3," + code}) {
        save(description, built(description));
        if (code != "PQ2") save(description + ".ip", built(description, METRIC_INNER_PRODUCT));
      }
    }
    for (const FaissQuantizerType type : {QT_8bit_uniform, QT_4bit_uniform}) {
      FaissIndex* index = nullptr;
      succeed(faiss_IndexScalarQuantizer_new_with(&index, kDim, type, METRIC_L2));
      faiss_ScalarQuantizer_set_rangestat(faiss_IndexScalarQuantizer_sq(index), RS_meanstd);
      faiss_ScalarQuantizer_set_rangestat_arg(faiss_IndexScalarQuantizer_sq(index), 1.5F);
      const std::string name = type == QT_8bit_uniform ? "SQ8_uniform" : "SQ4_uniform";
      save(name, filled(index));
      succeed(faiss_IndexIVFScalarQuantizer_new_with_metric(&index, described("Flat"), kDim, 3, type, METRIC_L2, 0));
      save("IVF3," + name + ".no_residual", filled(index));
    }
    for (const FaissMetricType metric :
         {METRIC_L1, METRIC_Linf, METRIC_Lp, METRIC_Canberra, METRIC_BrayCurtis, METRIC_JensenShannon}) {
      save("Flat.metric" + std::to_string(metric), built("Flat", metric));
    }
  }

  void descriptions() {
    for (const char* description : {"HNSW4",
                                    "IVF3_HNSW4,Flat",
                                    "IVF64,Flat",
                                    "LSH",
                                    "LSH5",
                                    "LSH20r",
                                    "LSH6t",
                                    "LSH12rt",
                                    "IDMap,Flat",
                                    "IDMap2,Flat",
                                    "IDMap,IVF3,SQ8",
                                    "IDMap2,HNSW4",
                                    "IDMap2,LSH",
                                    "SQ4,RFlat",
                                    "HNSW4,RFlat",
                                    "LSH,RFlat",
                                    "IDMap2,OPQ2_4,IVF3,PQ2x4,RFlat",
                                    "PCA4,Flat",
                                    "PCAW4,Flat",
                                    "PCAR4,Flat",
                                    "OPQ2,Flat",
                                    "RR,Flat",
                                    "RR12,Flat",
                                    "ITQ,Flat",
                                    "ITQ4,LSH",
                                    "Pad11,Flat",
                                    "L2norm,Flat",
                                    "L2norm,PCA4,Pad6,IVF3,SQ8"}) {
      save(description, built(description));
    }
    for (const std::string base : {"L2norm,IVF3,SQ8", "IDMap2,PCA6,L2norm,SQ4"}) {
      save(base + ",RFlat.ip", built(base + ",RFlat", METRIC_INNER_PRODUCT));
      save(base + ",Refine(L2norm,Flat).ip", built(base + ",Refine(L2norm,Flat)", METRIC_INNER_PRODUCT));
    }
    save_if_made("L2norm,SQ8_direct", [] { return built("L2norm,SQ8_direct"); });
    save("HNSW4.ip", built("HNSW4", METRIC_INNER_PRODUCT));
  }

  void later_kinds() {
    for (const char* description : {"RaBitQ", "RR,IVF3,RaBitQ4", "RaBitQfs2", "IVF3,RaBitQfs", "PQ4x4fs",
                                    "IVF3,PQ4x4fsr_64", "RQ1x4_2x3", "IVF3,LSQ2x3", "PLSQ2x2x2", "IVF3,PRQ2x2x3",
                                    "IMI2x2,SQ8", "NSG8", "Residual5,PQ2x4", "HNSW4,2x2+PQ2x4", "IVF3,PQ1+2"}) {
      save(description, built(description));
    }
  }

  void states() {
    for (const std::string description : {"Flat", "SQ8", "PQ2x4", "IVF3,Flat", "IVF3,SQ4", "IVF3,PQ2x4", "HNSW4",
                                          "LSH6rt", "IDMap2,Flat", "PCA4,SQ8,RFlat"}) {
      save(description + ".new", described(description));
      save(description + ".empty", trained(described(description)));
      const idx_t first = description.starts_with("IDMap") ? scattered_ids()[0] : 0;
      save(description + ".removed", without(built(description), first + 3, first + 12));
    }
    for (const std::string description : {"OPQ2,Flat", "ITQ4,Flat", "RR,Flat", "IVF3_HNSW4,Flat"}) {
      save(description + ".new", described(description));
    }
    FaissIndex* no_dimensions = nullptr;
    succeed(faiss_IndexFlat_new(&no_dimensions));
    save("Flat.d0", no_dimensions);
  }

  void ids() {
    std::vector<idx_t> repeated = scattered_ids();
    std::fill_n(repeated.begin(), kRows / 2, 7);
    std::vector<idx_t> negative(kRows);
    std::iota(negative.begin(), negative.end(), -kRows / 2);
    for (const std::string description : {"IDMap,Flat", "IDMap2,Flat", "IVF3,Flat"}) {
      save(description + ".repeated_ids", filled(described(description), repeated));
      save_if_made(description + ".id_minus_1", [&] { return filled(described(description), negative); });
    }
    FaissIndex* index = built("IVF3,Flat");
    succeed(faiss_IndexIVF_make_direct_map(index, 1));
    save("IVF3,Flat.array_map", index);
    index = filled(described("IVF3,SQ8"), scattered_ids());
    succeed(faiss_IndexIVF_make_direct_map(index, 1));
    // A hashed map is written in the order of storage, which loading changes once.
    save("IVF3,SQ8.hashed_map", reloaded(index, folder_ / "IVF3_SQ8.hashed_map.index"));
  }

  void constructed() {
    FaissIndex* index = nullptr;
    succeed(faiss_IndexIVFFlat_new_with_metric(&index, described("Flat"), kDim, 3, METRIC_INNER_PRODUCT));
    save("IVF3,Flat.ip_with_l2_quantizer", filled(index));
    const std::array<int, 2> devices{NEARSIDE_DEVICE_CPU, NEARSIDE_DEVICE_CPU};
    succeed(nearside_index_distribute(&index, built("IDMap2,IVF3,SQ8"), NEARSIDE_SHARDS, 2, devices.data(), nullptr));
    save("IDMap2,IVF3,SQ8.shards", index);
    succeed(faiss_IndexPreTransform_new_with(&index, described("Flat")));
    save("Flat.no_transforms", filled(index));

    FaissVectorTransform* transform = nullptr;
    succeed(faiss_NormalizationTransform_new_with(&transform, kDim, 2));
    save_transform("L2norm", transform);
    succeed(faiss_IndexPreTransform_new_with_transform(&index, transform, described("IDMap2,SQ4,RFlat")));
    save("L2norm_around_IDMap2,SQ4,RFlat", filled(index, scattered_ids()));
    succeed(faiss_CenteringTransform_new_with(&transform, kDim));
    save_transform("Centering", transform);
    succeed(faiss_RemapDimensionsTransform_new_with(&transform, kDim, 5, 1));
    save_transform("Remap5", transform);
    succeed(faiss_RemapDimensionsTransform_new_with(&transform, kDim, 13, 1));
    save_transform("Remap13", transform);
    succeed(faiss_RandomRotationMatrix_new_with(&transform, kDim, 5));
    save_transform("RR5", transform);
    succeed(faiss_PCAMatrix_new_with(&transform, kDim, 5, -0.25F, 1));
    save_transform("PCA5", transform);
    succeed(faiss_OPQMatrix_new_with(&transform, kDim, 2, 6));
    save_transform("OPQ2_6", transform);
    succeed(faiss_ITQMatrix_new_with(&transform, kDim));
    save_transform("ITQMatrix", transform);
    succeed(faiss_ITQTransform_new_with(&transform, kDim, 5, 1));
    save_transform("ITQ5", transform);
  }

  void binary() {
    const std::vector<uint8_t> codes = seeded_bytes(kTrainingRows * kBits / 8, 1);
    for (const std::string description : {"BFlat", "BIVF3"}) {
      FaissIndexBinary* index = nullptr;
      succeed(faiss_index_binary_factory(&index, kBits, description.c_str()));
      save_binary(description + ".new", index);
      succeed(faiss_IndexBinary_train(index, kTrainingRows, codes.data()));
      succeed(faiss_IndexBinary_add(index, kRows, codes.data()));
      save_binary(description, index);
      if (description == "BFlat") continue;
      faiss_IndexBinaryIVF_set_nprobe(index, 2);
      succeed(faiss_IndexBinaryIVF_make_direct_map(index, 1));
      save_binary(description + ".array_map", index);
      succeed(faiss_IndexBinaryIVF_make_direct_map(index, 0));
      succeed(faiss_IndexBinary_add_with_ids(index, kRows, &codes[kRows * kBits / 8], scattered_ids().data()));
      save_binary(description + ".ids", index);
    }
  }

 private:
  std::filesystem::path path_of(std::string name) const {
    std::ranges::replace_if(
        name, [](char letter) { return letter == ',' || letter == '('; }, '_');
    std::erase(name, ')');
    return folder_ / name;
  }

  static FaissIndex* reloaded(FaissIndex* index, const std::filesystem::path& path) {
    succeed(faiss_write_index_fname(index, path.c_str()));
    succeed(faiss_read_index_fname(path.c_str(), 0, &index));
    return index;
  }

  void record(const std::filesystem::path& path, const std::string& answers) {
    answers_ << path.filename().string() << ' ' << answers << '\n';
  }

  void save(const std::string& name, FaissIndex* index) {
    const std::filesystem::path path = path_of(name + ".index");
    record(path, answers_of(reloaded(index, path)));
  }

  /// For an index that only some versions of the library agree to make.
  void save_if_made(const std::string& name, const std::function<FaissIndex*()>& make) {
    FaissIndex* index = nullptr;
    try {
      index = make();
    } catch (const std::runtime_error& refusal) {
      std::cout << name << " is left out: " << refusal.what() << '\n';
    }
    if (index != nullptr) save(name, index);
  }

  void save_binary(const std::string& name, FaissIndexBinary* index) {
    const std::filesystem::path path = path_of(name + ".binary");
    succeed(faiss_write_index_binary_fname(index, path.c_str()));
    succeed(faiss_read_index_binary_fname(path.c_str(), 0, &index));
    record(path, binary_answers_of(index));
  }

  /// Saves it in front of a Flat index, and alone. No function writes a lone transform, so that is cut out.
  void save_transform(const std::string& name, FaissVectorTransform* transform) {
    constexpr size_t kHeaderBytes = 41;
    FaissIndex* flat = nullptr;
    FaissIndex* index = nullptr;
    succeed(faiss_IndexFlatL2_new_with(&flat, faiss_VectorTransform_d_out(transform)));
    succeed(faiss_IndexPreTransform_new_with_transform(&index, transform, flat));
    save(name + ".prepended", filled(index));
    const std::string whole = contents_of(path_of(name + ".prepended.index"));
    const std::filesystem::path path = path_of(name + ".transform");
    std::ofstream(path, std::ios::binary) << whole.substr(kHeaderBytes, whole.rfind("IxF2") - kHeaderBytes);
    succeed(faiss_read_VectorTransform_fname(path.c_str(), &transform));
    record(path, transform_answers_of(transform));
  }

  std::filesystem::path folder_;
  std::ofstream answers_;
};

}  // namespace
}  // namespace nearside::formats

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: generate_formats FOLDER");
  std::filesystem::create_directories(argv[1]);
  nearside::formats::Generator generator(argv[1]);
  generator.codes();
  generator.descriptions();
  generator.later_kinds();
  generator.states();
  generator.ids();
  generator.constructed();
  generator.binary();
  generator.durable();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
