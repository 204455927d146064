#include <algorithm>
#include <cmath>

#include "core/base/float_bits.hpp"
#include "core/base/metrics.hpp"
#include "core/files/additive_records.hpp"
#include "core/files/graph_records.hpp"
#include "core/files/rabitq_records.hpp"
#include "core/files/records.hpp"
#include "core/indexes/codes_index.hpp"
#include "core/indexes/flat.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/id_map.hpp"
#include "core/indexes/ivf.hpp"
#include "core/indexes/lsh.hpp"
#include "core/indexes/pre_transform.hpp"
#include "core/indexes/refine.hpp"

namespace nearside {
namespace {

class RecordWriter {
 public:
  RecordWriter(Output& output, Holds holds) : out_(output), binary_(holds == Holds::bits) {}

  /// Nothing changes the engine meanwhile.
  void write(const Engine& engine) {
    // The format has no record for a group, so it is saved as one index.
    if (engine.is_group()) return write(*engine.copy_to({engine.backend()->host()}));
    descend();
    if (!(write_as<Flat>(engine) || write_as<IdMap>(engine) || write_as<Ivf>(engine) ||
          write_as<PreTransform>(engine) || write_as<RefineIndex>(engine) || write_as<Hnsw>(engine) ||
          write_as<Lsh>(engine) || write_as<CodesIndex>(engine) || write_as<MultiIndex>(engine))) {
      fail(Status::unsupported, "this kind of index has no file format");
    }
  }

 private:
  /// No record has two indexes inside it, so the depth only grows.
  void descend() {
    require(++depth_ <= kMaxNesting, "indexes are nested more than ", kMaxNesting, " deep, and cannot be saved");
  }

  template <typename Class>
  bool write_as(const Engine& engine) {
    const auto* own = dynamic_cast<const Class*>(&engine);
    if (own != nullptr) record(*own);
    return own != nullptr;
  }

  void header(std::string_view tag, int dim, int64_t rows, bool trained, Metric metric, float argument = 0) {
    constexpr int64_t kUnused = 1 << 20;
    out_.put_tag(tag);
    out_.put<int32_t>(dim);
    if (binary_) out_.put<int32_t>(dim / 8);
    out_.put<int64_t>(rows);
    for (int i = 0; i < (binary_ ? 0 : 2); ++i) out_.put<int64_t>(kUnused);
    out_.put<bool>(trained);
    out_.put<int32_t>(static_cast<int>(metric));
    if (!is_screened(metric)) out_.put<float>(argument);
  }

  void header(std::string_view tag, const Engine& engine) {
    header(tag, engine.dim(), engine.size(), engine.trained(), engine.metric(), engine.metric_argument());
  }

  static const char* flat_tag(Metric metric) {
    return metric == Metric::l2 ? "IxF2" : metric == Metric::inner_product ? "IxFI" : "IxFl";
  }

  /// A Flat record of the rows that read(first, count, floats) gives.
  template <typename Read>
  void flat(int dim, int64_t rows, Metric metric, float argument, Read read) {
    header(binary_ ? "IBxF" : flat_tag(metric), dim, rows, true, metric, argument);
    out_.put<uint64_t>(binary_ ? rows * dim / 8 : rows * dim);
    std::vector<float> chunk;
    for_each_chunk(rows, sizeof(float) * dim, [&](int64_t first, int64_t count) {
      chunk.resize(count * dim);
      read(first, count, chunk.data());
      if (!binary_) return out_.put_bytes(std::as_bytes(std::span(chunk)));
      const std::vector<uint8_t> bits = packed_bits(chunk);
      out_.put_bytes(std::as_bytes(std::span(bits)));
    });
  }

  void flat(const TileStore& plain) {
    flat(plain.dim(), plain.size(), plain.metric(), 0,
         [&](int64_t first, int64_t count, float* to) { plain.read(run_of(first, count), to); });
  }

  void flat(const Engine& engine, float argument) {
    flat(engine.dim(), engine.size(), engine.metric(), argument, [&](int64_t first, int64_t count, float* to) {
      engine.read(engine.ids().keys().keys_from(first, count), to);
    });
  }

  /// Float16 rows are saved as the codes of SQfp16.
  void record(const Flat& engine) {
    if (engine.element() == Element::f32) return flat(engine, engine.metric_argument());
    header("IxSQ", engine);
    quantizer(Quantizer::scalar(engine.dim(), "SQfp16").value());
    out_.put<uint64_t>(engine.size() * engine.code_bytes());
    const std::unique_ptr<Engine> source = engine.snapshot();  // So that the table which reading builds goes with it.
    for_each_chunk(engine.size(), sizeof(float) * engine.dim(), [&](int64_t first, int64_t count) {
      std::vector<float> values(count * engine.dim());
      source->reconstruct_run(first, count, values.data());
      std::vector<uint16_t> halves(values.size());
      std::ranges::transform(values, halves.begin(), to_f16);
      out_.put_bytes(std::as_bytes(std::span(halves)));
    });
  }

  void record(const IdMap& map) {
    header(join(binary_ ? "IBM" : "IxM", map.variant() == IdMap::Variant::searchable ? "2" : "p"), map);
    write(*map.inner_engine());
    out_.put<uint64_t>(map.size());
    for_each_chunk(map.size(), sizeof(int64_t), [&](int64_t first, int64_t count) {
      const std::vector<int64_t> ids = map.ids().ids_from(first, count);
      out_.put_bytes(std::as_bytes(std::span(ids)));
    });
  }

  void record(const PreTransform& front) {
    header("IxPT", front);
    out_.put<int32_t>(static_cast<int32_t>(front.transforms().size()));
    for (const Transform& transform : front.transforms()) write_transform(out_, transform);
    write(*front.inner_engine());
  }

  void record(const RefineIndex& refined) {
    header("IxRF", refined);
    write(*refined.inner_engine());
    const RerankRows* coded = refined.coded();
    const std::span<const Transform> chain =
        coded != nullptr ? std::span(coded->code().transforms) : std::span<const Transform>();
    if (refined.unit_length() || !chain.empty()) {
      header("IxPT", refined.dim(), refined.size(), coded == nullptr || coded->code().trained(), refined.metric());
      out_.put<int32_t>(static_cast<int32_t>(chain.size()) + (refined.unit_length() ? 1 : 0));
      if (refined.unit_length())
        write_transform(out_, Transform::of(Transform::Kind::unit_length, refined.dim(), refined.dim()));
      for (const Transform& transform : chain) write_transform(out_, transform);
    }
    if (coded != nullptr) {
      codes(refined, coded->code().encoder, 0,
            [&](std::span<const int64_t> keys) { return coded->codes().read(keys); });
    } else {
      flat(refined, 0);
    }
    out_.put<float>(refined.factor());
  }

  void quantizer(const Quantizer& encoder) {
    if (encoder.scalar_type) {
      out_.put<int32_t>(*encoder.scalar_type);
      out_.put<int32_t>(static_cast<int>(encoder.range_stat));
      out_.put<float>(encoder.range_argument);
      out_.put<uint64_t>(encoder.format.dim);
      out_.put<uint64_t>(encoder.format.bytes());
      return out_.put_array<float>(encoder.trained);
    }
    out_.put<uint64_t>(encoder.format.dim);
    out_.put<uint64_t>(encoder.format.fields);
    out_.put<uint64_t>(encoder.format.bits);
    out_.put_array<float>(encoder.is_trained() ? encoder.trained : std::vector<float>(encoder.trained_size()));
  }

  /// The first level is the record of an index.
  void two_level_quantizer(const Quantizer& encoder) {
    const AdditiveLayer& first = encoder.sum.layers[0];
    const int dim = encoder.format.dim;
    const bool halves = first.parts == 2;
    const int64_t centroids = halves ? first.levels * first.levels : first.levels;
    const bool trained = encoder.is_trained();
    // 2x16 has more pairs than a header may count, and no reader needs the count.
    header(halves ? "Imiq" : "IxF2", dim, trained ? std::min(centroids, kMaxRows) : 0, trained || !halves, Metric::l2);
    halves ? quantizer(product_of(encoder, 0)) : out_.put_array<float>(codebooks_of(encoder, 0));
    out_.put<uint64_t>(centroids);
    out_.put<bool>(halves);
    const Quantizer second = product_of(encoder, 1);
    quantizer(second);
    out_.put<uint64_t>(encoder.format.bytes() - second.format.bytes());
    out_.put<uint64_t>(second.format.bytes());
  }

  /// The lists have the first codes, and the second ones follow by position.
  void refined_pq_lists(const Ivf& ivf) {
    if (ivf.ids().values() != nullptr)
      fail(Status::unsupported, "a file of PQ<m>+<n> codes can hold only the ids 0 to ntotal - 1; use an IDMap");
    const Quantizer first = product_of(ivf.encoder(), 0);
    const Quantizer second = product_of(ivf.encoder(), 1);
    out_.put<bool>(ivf.by_residual());
    out_.put<uint64_t>(first.format.bytes());
    quantizer(first);
    lists(ivf, first.format.bytes());
    quantizer(second);
    const std::shared_ptr<const Engine> source = ivf.snapshot();
    plain_codes(ivf, second.format.bytes(), [&](std::span<const int64_t> keys) {
      const Records whole = source->read_records(keys);
      return whole.columns(whole.width - second.format.bytes(), second.format.bytes()).bytes;
    });
    out_.put<float>(4);  // Faiss's default k_factor.
  }

  void record(const MultiIndex& index) {
    header("Imiq", index);
    quantizer(index.halves());
  }

  using ReadCodes = std::function<std::vector<uint8_t>(std::span<const int64_t>)>;

  /// It reads a snapshot, so that the table which reading builds goes with it.
  static ReadCodes reader_of(const Engine& index) {
    return [source = std::shared_ptr<Engine>(index.snapshot())](std::span<const int64_t> keys) {
      return source->read_records(keys).bytes;
    };
  }

  /// The codes of an engine's rows, in the order of their positions. Their count is in units of `unit` bytes.
  void plain_codes(const Engine& index, size_t width, const ReadCodes& read, size_t unit = 1) {
    out_.put<uint64_t>(index.size() * width / unit);
    for_each_chunk(index.size(), width + kSlotBytes, [&](int64_t first, int64_t count) {
      const std::vector<uint8_t> chunk = read(index.ids().keys().keys_from(first, count));
      out_.put_bytes(std::as_bytes(std::span(chunk)));
    });
  }

  void plain_rabitq(const Engine& index, const Quantizer& encoder, const ReadCodes& read) {
    const FileForm& form = encoder.form;
    write_rabitq_quantizer(out_, encoder, index.metric());
    if (form.block_rows == 0) plain_codes(index, encoder.format.bytes(), read);
    out_.put_array<float>(encoder.trained);
    if (form.block_rows == 0) return out_.put<uint8_t>(static_cast<uint8_t>(form.query_bits));
    write_rabitq_block_form(out_, encoder, index.size());
    plain_blocks(index, encoder, read);
  }

  void plain_blocks(const Engine& index, const Quantizer& encoder, const ReadCodes& read) {
    const FileForm& form = encoder.form;
    const CodeBlocks blocks(encoder);
    out_.put<uint64_t>(blocks.bytes_for(index.size()));
    for_each_chunk(ceil_div(index.size(), form.block_rows), blocks.bytes_for(1), [&](int64_t first, int64_t count) {
      const int64_t begin = first * form.block_rows;
      const int64_t rows = std::min(count * form.block_rows, index.size() - begin);
      blocks.write(out_, read(index.ids().keys().keys_from(begin, rows)));
    });
  }

  /// The record of a code for each of an engine's rows, with no lists.
  void codes(const Engine& index, const Quantizer& encoder, uint32_t ht, const ReadCodes& read) {
    const CodeFormat& format = encoder.format;
    const char* tag = binary_                       ? "IBxF"
                      : encoder.is_float32()        ? flat_tag(index.metric())
                      : encoder.is_rabitq()         ? rabitq_tag(encoder, /*in_lists=*/false)
                      : encoder.is_additive()       ? additive_tag(encoder.sum, /*in_lists=*/false)
                      : encoder.form.block_rows > 0 ? "IPfs"
                      : encoder.is_product()        ? "IxPq"
                                                    : "IxSQ";
    header(tag, format.dim, index.size(), encoder.is_trained(), index.metric());
    if (encoder.is_rabitq()) return plain_rabitq(index, encoder, read);
    if (encoder.is_additive()) {
      encoder.sum.is_aligned() ? two_level_quantizer(encoder) : write_additive_quantizer(out_, encoder, index.metric());
      out_.put<uint64_t>(format.bytes());
    } else if (!binary_ && !encoder.is_float32()) {
      quantizer(encoder);
    }
    if (encoder.form.block_rows > 0) {
      write_product_block_form(out_, encoder, /*in_lists=*/false, index.size());
      return plain_blocks(index, encoder, read);
    }
    plain_codes(index, format.bytes(), read, encoder.is_float32() ? sizeof(float) : 1);
    if (!encoder.is_product()) return;
    out_.put<int32_t>(ht > 0 ? kPolysemousSearch : 0);
    out_.put<bool>(false);
    out_.put<int32_t>(ht > 0 ? static_cast<int32_t>(ht) : format.fields * format.bits + 1);
  }

  void record(const CodesIndex& index) {
    require(index.dim() > 0, "index was made with d = 0, and cannot be saved");
    codes(index, index.encoder(), index.polysemous_ht.get(), reader_of(index));
  }

  void record(const Ivf& ivf) {
    require(ivf.dim() > 0, "index was made with d = 0, and cannot be saved");
    const CodeFormat& format = ivf.encoder().format;
    const bool scalar = ivf.encoder().scalar_type.has_value();
    // The quantizer of an empty index may change at any time, so the flag comes from the one that is written.
    const std::shared_ptr<const Engine> coarse = ivf.faithful_quantizer();
    const bool trained = ivf.store() != nullptr && (!coarse || coarse->size() == ivf.nlist());
    header(binary_                             ? "IBwF"
           : scalar                            ? "IwSq"
           : ivf.encoder().is_rabitq()         ? rabitq_tag(ivf.encoder(), /*in_lists=*/true)
           : ivf.encoder().is_additive()       ? additive_tag(ivf.encoder().sum, /*in_lists=*/true)
           : ivf.encoder().form.block_rows > 0 ? "IwPf"
           : ivf.encoder().is_product()        ? "IwPQ"
                                               : "IwFl",
           ivf.dim(), ivf.size(), trained, ivf.metric());
    out_.put<uint64_t>(ivf.nlist());
    out_.put<uint64_t>(ivf.nprobe.get());
    if (coarse) {
      write(*coarse);
    } else {
      descend();
      flat(ivf.store()->centroids());
    }
    direct_map(ivf);
    if (ivf.encoder().sum.is_aligned()) return refined_pq_lists(ivf);
    if (ivf.encoder().is_product()) {
      out_.put<bool>(ivf.by_residual());
      out_.put<uint64_t>(format.bytes());
      if (ivf.encoder().form.block_rows > 0) write_product_block_form(out_, ivf.encoder(), /*in_lists=*/true, 0);
      quantizer(ivf.encoder());
    } else if (ivf.encoder().is_additive()) {
      out_.put<uint64_t>(format.bytes());
      write_additive_quantizer(out_, ivf.encoder(), ivf.metric());
      out_.put<bool>(ivf.by_residual());
      out_.put<int32_t>(0);
    } else if (scalar) {
      quantizer(ivf.encoder());
      out_.put<uint64_t>(format.bytes());
      out_.put<bool>(ivf.by_residual());
    } else if (ivf.encoder().is_rabitq()) {
      write_rabitq_quantizer(out_, ivf.encoder(), ivf.metric());
      write_rabitq_ivf_form(out_, ivf.encoder());
    }
    ivf.encoder().form.block_rows > 0 ? block_lists(ivf) : lists(ivf, format.bytes());
  }

  void block_lists(const Ivf& ivf) {
    const CodeBlocks blocks(ivf.encoder());
    out_.put_tag("ilbl");
    out_.put<uint64_t>(ivf.nlist());
    out_.put<int64_t>(-1);
    out_.put<uint64_t>(blocks.block_rows());
    out_.put<uint64_t>(blocks.bytes_for(1));
    for (uint32_t list = 0; list < ivf.nlist(); ++list) {
      const int64_t size = ivf.size() > 0 ? ivf.list_size(list) : 0;
      std::vector<int64_t> ids;
      std::vector<uint8_t> codes;
      if (size > 0) {
        for (ListStore::Reader reader(ivf.lists(), list); std::ssize(ids) < size;) {
          const CodedRows rows = reader.next(size - std::ssize(ids), /*with_codes=*/true);
          for (const uint32_t key : rows.keys) ids.push_back(ivf.ids().id_of(key));
          codes.insert(codes.end(), rows.codes.begin(), rows.codes.end());
        }
      }
      out_.put_array<int64_t>(ids);
      out_.put<uint64_t>(blocks.bytes_for(size));
      blocks.write(out_, codes);
    }
  }

  void direct_map(const Ivf& ivf) {
    const DirectMap kind = ivf.direct_map();
    const int64_t count = kind != DirectMap::none ? ivf.size() : 0;
    const std::vector<int64_t> offsets = count > 0 ? ivf.list_offsets() : std::vector<int64_t>();
    out_.put<DirectMap>(kind);
    if (kind == DirectMap::hashed) out_.put<uint64_t>(0);  // The array, which comes first.
    out_.put<uint64_t>(count);
    for_each_chunk(count, 3 * sizeof(int64_t), [&](int64_t first, int64_t length) {
      std::vector<int64_t> values;
      for (const int64_t key : ivf.ids().keys().keys_from(first, length)) {
        if (kind == DirectMap::hashed) values.push_back(ivf.ids().id_of(key));
        values.push_back(offsets[key]);
      }
      out_.put_bytes(std::as_bytes(std::span(values)));
    });
  }

  /// With the first `code_bytes` of each code.
  void lists(const Ivf& ivf, size_t code_bytes) {
    const std::vector<uint32_t> sizes = ivf.size() > 0 ? ivf.list_sizes() : std::vector<uint32_t>();
    const bool full = std::ssize(sizes) - std::ranges::count(sizes, 0U) > ivf.nlist() / 2;
    std::vector<uint64_t> numbers;
    for (size_t list = 0; list < sizes.size(); ++list) {
      if (!full && sizes[list] > 0) numbers.push_back(list);
      if (full || sizes[list] > 0) numbers.push_back(sizes[list]);
    }
    out_.put_tag("ilar");
    out_.put<uint64_t>(ivf.nlist());
    out_.put<uint64_t>(code_bytes);
    out_.put_tag(full ? "full" : "sprs");
    out_.put_array<uint64_t>(numbers);
    if (ivf.size() == 0) return;

    ListStore::Reader reader(ivf.lists());

    std::vector<int64_t> ids;
    for (CodedRows rows; !(rows = reader.next(ivf.size(), /*with_codes=*/true)).lists.empty();) {
      if (const size_t width = ivf.encoder().format.bytes(); width > code_bytes)
        rows.codes = Records{width, std::move(rows.codes)}.columns(0, code_bytes).bytes;
      for (size_t first = 0, count = 0; first < rows.lists.size(); first += count) {
        const uint32_t size = sizes[rows.lists[first]];
        count = std::min(size - ids.size(), rows.lists.size() - first);
        out_.put_bytes(std::as_bytes(std::span(rows.codes).subspan(first * code_bytes, count * code_bytes)));
        for (const uint32_t key : std::span(rows.keys).subspan(first, count)) ids.push_back(ivf.ids().id_of(key));
        if (ids.size() < size) continue;
        out_.put_bytes(std::as_bytes(std::span(ids)));
        ids.clear();
      }
    }
  }

  void record(const Hnsw& hnsw) {
    const bool rabitq = hnsw.encoder().is_rabitq();
    const char stored = !hnsw.is_coded()               ? 'f'
                        : hnsw.encoder().is_product()  ? 'p'
                        : hnsw.encoder().is_additive() ? '2'
                        : rabitq                       ? 'r'
                                                       : 's';
    header(binary_ ? "IBHf" : join(hnsw.encoder().form.nsg ? "INS" : "IHN", stored), hnsw);
    write_graph(out_, hnsw);
    hnsw.is_coded() ? codes(hnsw, hnsw.encoder(), 0, reader_of(hnsw)) : flat(hnsw, 0);
    if (rabitq) out_.put<bool>(hnsw.encoder().format.bits > 1);  // Whether Faiss scores the signs first.
  }

  void record(const Lsh& lsh) {
    const Lsh::Shape& shape = lsh.shape();
    header("IxHe", lsh);
    out_.put<int32_t>(shape.bits);
    out_.put<bool>(shape.rotate);
    out_.put<bool>(shape.train_thresholds);
    out_.put_array<float>(lsh.thresholds());
    out_.put<int32_t>(static_cast<int32_t>(lsh.code_bytes()));
    Transform rotation = Transform::of(Transform::Kind::rotation, lsh.dim(), shape.bits);
    rotation.matrix = shape.rotation;
    write_transform(out_, rotation);
    plain_codes(lsh, lsh.code_bytes(), reader_of(lsh));
  }

  Output& out_;
  bool binary_;
  int depth_ = 0;
};

}  // namespace

void write_index(Output& output, const Index& index, Holds holds) {
  const InUse mark = index.mark_in_use();
  write_index(output, *index.snapshot(), holds);
}

void write_index(Output& output, const Engine& snapshot, Holds holds) { RecordWriter(output, holds).write(snapshot); }

}  // namespace nearside
