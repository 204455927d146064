#include <algorithm>

#include "core/base/metrics.hpp"
#include "core/files/additive_records.hpp"
#include "core/files/code_reader.hpp"
#include "core/files/graph_records.hpp"
#include "core/files/rabitq_records.hpp"
#include "core/files/read_codes.hpp"
#include "core/files/read_lists.hpp"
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

constexpr size_t kRowChunkBytes = size_t{32} << 20;

class RecordReader {
 public:
  RecordReader(Input& input, std::shared_ptr<Backend> backend, const Origin& origin)
      : in_(input),
        backend_(std::move(backend)),
        origin_(origin),
        maps_(origin.mapping != nullptr && !origin.maps_rerank) {}

  bool has_mapped() const { return has_mapped_; }

  /// A wrapper that needs the rows numbered by position passes `numbers`.
  std::shared_ptr<Index> index(int depth, RowNumbers* numbers = nullptr) {
    in_.check(depth < kMaxNesting, "indexes are nested more than ", kMaxNesting, " deep");
    const std::string tag = in_.take_tag();
    if (is_flat_tag(tag)) return flat(header());
    if (tag == "IxMp" || tag == "IxM2") return id_map(header(), tag, depth);
    if (tag == "IxPq" || tag == "IxPQ" || tag == "IxPo" || tag == "IxSQ") return plain_codes(header(), tag);
    if (tag == "IwFl" || tag == "IwPQ" || tag == "IwSq" || tag == "IwSQ") return ivf(header(), tag, depth, numbers);
    if (tag == "IwPf" || tag == "IwQR" || is_additive_tag(tag, /*in_lists=*/true))
      return ivf(header(), tag, depth, numbers);
    if (tag == "IPfs") return plain_blocks(header());
    if (is_additive_tag(tag, /*in_lists=*/false)) return plain_additive(header(), tag);
    if (tag == "ImRQ") return summed_centroids(header());
    if (tag == "Imiq") return multi_index(header());
    if (is_rabitq_tag(tag, /*in_lists=*/false)) return plain_rabitq(header(), tag);
    if (is_rabitq_tag(tag, /*in_lists=*/true)) return ivf(header(), tag, depth, numbers);
    if (tag == "IxPT") return pre_transform(header(), depth, numbers);
    if (tag == "IxRF") return refined(header(), depth, numbers);
    if (is_graph_tag(tag)) return hnsw(header(), tag);
    if (tag == "IxHe") return lsh(header());
    refuse_tag(in_, tag, "an index of floats");
  }

  std::shared_ptr<Index> binary_index(bool is_quantizer, RowNumbers* numbers = nullptr) {
    const std::string tag = in_.take_tag();
    if (tag == "IBHf" || tag == "IBHc") return hnsw(binary_header(), tag);
    if (tag == "IBwF" && !is_quantizer) return ivf(binary_header(), tag, 0, numbers);
    if ((tag == "IBMp" || tag == "IBM2") && !is_quantizer && numbers == nullptr) return id_map(binary_header(), tag, 0);
    if (tag != "IBxF") refuse_tag(in_, tag, is_quantizer ? "a binary quantizer" : "a binary index");
    const Header head = binary_header();
    auto made = std::make_unique<CodesIndex>(backend_, Quantizer::bits(head.dim));
    codes_.fill_plain(*made, head.rows);
    return std::make_shared<Index>(std::move(made));
  }

 private:
  Header header() { return read_header(in_); }
  Header binary_header() { return read_binary_header(in_); }

  /// The count in a header does not bind an IVF index, whose lists Faiss lets differ from it.
  void require_match(const Header& head, const Index& inner) const {
    const Ivf* ivf = layer_of<Ivf>(inner);
    in_.check(inner.size() == head.rows || ivf != nullptr, "an index of ", head.rows, " vectors wraps one of ",
              inner.size());
    in_.check(inner.dim() == head.dim, "an index of d = ", head.dim, " wraps one of ", inner.dim());
  }

  /// The rows of a Flat record, or only the `kept` that `numbers` names.
  TileStore rows(const Header& head, const std::shared_ptr<Backend>& backend, bool read_by_key, int64_t kept,
                 const RowNumbers& numbers = {}, bool scale = false) {
    in_.take_count(head.rows * head.dim, "the vectors");
    const size_t row_bytes = sizeof(float) * std::max(head.dim, 1);
    TileStore store(backend, std::max(head.dim, 1), head.metric, read_by_key);
    if (in_.expect(head.rows, row_bytes, "the vectors") && kept > 0) store.reserve(kept);
    std::vector<float> chunk;
    // The first chunks are small, so that a stream that only claims to be long takes little memory.
    size_t bytes = 1 << 20;
    for (int64_t first = 0, count = 0; first < head.rows; first += count, bytes = std::min(2 * bytes, kRowChunkBytes)) {
      count = std::min<int64_t>(static_cast<int64_t>(bytes / row_bytes), head.rows - first);
      chunk.resize(count * head.dim);
      in_.fill(std::as_writable_bytes(std::span(chunk)), "the vectors");
      const int64_t stored = store.size();
      Rows taken = Rows::dense(chunk.data(), 0, head.dim);
      taken.unit_length = scale;
      for (; stored + taken.count < kept && numbers.of(stored + taken.count) < first + count; ++taken.count) {
        const int64_t row = numbers.of(stored + taken.count) - first;
        if (row != taken.count) std::copy_n(&chunk[row * head.dim], head.dim, &chunk[taken.count * head.dim]);
      }
      try {
        if (taken.count > 0) store.write(taken, {}, {});
      } catch (const Error& error) {
        const std::span values = std::span(chunk).first(taken.count * head.dim);
        const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
        if (bad == values.end()) throw;
        in_.check(false, "vector ", numbers.of(stored + (bad - values.begin()) / head.dim), " holds NaN or infinity");
      }
    }
    return store;
  }

  std::shared_ptr<Index> flat(const Header& head) {
    const bool screened = is_screened(head.metric);
    const std::shared_ptr<Backend> home = screened ? backend_ : backend_->host();
    const Flat::Variant variant = screened ? Flat::Variant::named_for_metric : Flat::Variant::plain;
    if (maps_ && screened && head.rows > 0) {
      in_.take_count(head.rows * head.dim, "the vectors");
      const MappedRows::List all{origin_.mapping->bytes().data() + in_.offset(), static_cast<uint32_t>(head.rows)};
      in_.skip(head.rows, sizeof(float) * head.dim, "the vectors");
      auto made = std::make_unique<Flat>(home, head.dim, head.metric, variant);
      made->map_rows({origin_.mapping, {all}});
      has_mapped_ = true;
      return std::make_shared<Index>(std::move(made));
    }
    const TileStore store = rows(head, home, /*read_by_key=*/false, head.rows);
    return head.dim > 0 ? index_of<Flat>(store, variant, head.metric_argument)
                        : index_of<Flat>(home, 0, head.metric, variant, head.metric_argument);
  }

  void require_numbers_below(int64_t end, const RowNumbers& numbers, int64_t count, const char* wrapper) const {
    if (count == 0) return;
    in_.check(numbers.of(count - 1) < end, "the lists hold row ", numbers.of(count - 1), ", but ", wrapper,
              " around them has ", end, " rows");
  }

  std::shared_ptr<Index> id_map(const Header& head, const std::string& tag, int depth) {
    const IdMap::Variant variant = tag.ends_with('2') ? IdMap::Variant::searchable : IdMap::Variant::plain;
    RowNumbers numbers;
    const std::shared_ptr<Index> inner =
        tag.starts_with("IB") ? binary_index(/*is_quantizer=*/false, &numbers) : index(depth + 1, &numbers);
    require_match(head, *inner);
    const auto count = in_.take<uint64_t>("the ids");
    const bool one_each = std::cmp_equal(count, inner->size());
    in_.check(one_each || numbers.from_lists, "the size of the ids is ", count, ", not ", inner->size());
    if (has_mapped_ && one_each) {
      const std::vector<MappedIds::List> all{
          {origin_.mapping->bytes().data() + in_.offset(), static_cast<uint32_t>(count)}};
      in_.skip(count, sizeof(int64_t), "the ids");
      return index_of<IdMap>(
          inner, variant,
          std::make_shared<const MappedIds>(inner->backend(), origin_.mapping, all, MappedIds::Kind::labels));
    }
    std::vector<int64_t> ids;
    in_.append(ids, count, "the ids");
    // With one id for each row, a removal through the IDMap has closed the gaps among the ids already.
    if (!one_each) {
      require_numbers_below(std::ssize(ids), numbers, inner->size(), "the IDMap");
      for (int64_t position = 0; position < inner->size(); ++position) ids[position] = ids[numbers.of(position)];
      ids.resize(inner->size());
    }
    return index_of<IdMap>(inner, variant, ids);
  }

  std::vector<Transform> transforms() {
    const auto count = in_.take<int32_t>("the number of transforms");
    in_.check(count >= 0 && count <= kMaxTransforms, "there are ", count, " transforms");
    std::vector<Transform> chain(count);
    for (Transform& transform : chain) transform = read_transform(in_);
    return chain;
  }

  std::shared_ptr<Index> pre_transform(const Header& head, int depth, RowNumbers* numbers) {
    std::vector<Transform> chain = transforms();
    std::shared_ptr<Index> made = index_of<PreTransform>(std::move(chain), index(depth + 1, numbers));
    require_match(head, *made);
    return made;
  }

  std::shared_ptr<Index> refined(const Header& head, int depth, RowNumbers* outer_numbers) {
    RowNumbers numbers;
    const std::shared_ptr<Index> base = without_id_map(index(depth + 1, &numbers));
    require_match(head, *base);
    std::string tag = in_.take_tag();
    std::vector<Transform> chain;
    if (tag == "IxPT") {
      header();
      chain = transforms();
      tag = in_.take_tag();
    }
    if (!is_rerank_tag(tag)) refuse_tag(in_, tag, "the vectors or codes that re-rank");
    const Header own = header();
    int dim = base->dim();
    for (const Transform& transform : chain) {
      in_.check(std::exchange(dim, transform.dim_out) == transform.dim_in, "the re-rank's transforms do not fit");
    }
    in_.check(own.dim == dim && dim > 0, "the index that re-ranks has d = ", own.dim, ", not ", dim);
    require_match({base->dim(), own.rows}, *base);
    in_.check(own.metric == base->metric(), "the index that re-ranks has another metric than its base");
    require_numbers_below(own.rows, numbers, base->size(), "the re-rank");
    const bool unit_length = !chain.empty() && chain[0].kind == Transform::Kind::unit_length;
    if (unit_length) chain.erase(chain.begin());
    // Plain rows beside a base that ranks by cosine are as they were added.
    const bool scale = !unit_length && base->engine().ranks_by_cosine();
    std::shared_ptr<Index> made;
    if (is_flat_tag(tag) && chain.empty() && (scale || !origin_.maps_rerank)) {
      made = index_of<RefineIndex>(base, unit_length,
                                   rows(own, base->backend(), /*read_by_key=*/true, base->size(), numbers, scale));
    } else {
      const bool maps = origin_.maps_rerank && own.rows == base->size();
      auto [encoder, codes] = read_rerank_codes(in_, tag, own, backend_->host(), maps ? origin_.mapping : nullptr);
      if (own.rows != base->size())
        codes = with_codes(codes.emptied(), codes, base->size(), [&](int64_t i) { return numbers.of(i); });
      const RerankRows coded(base->backend(), own.metric, {std::move(chain), std::move(encoder)}, codes);
      in_.check(coded.code().trained() || own.rows == 0, "an index that is not trained holds vectors");
      made = index_of<RefineIndex>(base, unit_length, coded, maps ? RefineIndex::Home::file : RefineIndex::Home::host);
    }
    made->engine().set_parameter("k_factor_rf", in_.take<float>("k_factor"));
    if (outer_numbers != nullptr) {
      *outer_numbers = std::move(numbers);
    } else if (!numbers.in_file.empty()) {  // The labels of an RFlat index are positions, which can have no gaps.
      return index_of<IdMap>(made, IdMap::Variant::searchable, numbers.in_file);
    }
    return made;
  }

  std::shared_ptr<Index> filled(const Header& head, const Quantizer& encoder) {
    auto made = std::make_unique<CodesIndex>(backend_, encoder, head.metric);
    codes_.fill_plain(*made, head.rows);
    return std::make_shared<Index>(std::move(made));
  }

  std::shared_ptr<Index> plain_blocks(const Header& head) {
    Quantizer encoder = read_nibble_quantizer(in_, head);
    encoder.form = read_product_block_form(in_, /*in_lists=*/false);
    return filled(head, encoder);
  }

  /// With the size of a code, which follows it.
  Quantizer additive_quantizer(const Header& head, const std::string& tag) {
    Quantizer encoder = read_additive_quantizer(in_, head, tag);
    codes_.set_additive_bytes(checked_additive_bytes(in_, encoder, in_.take<uint64_t>("the code size")));
    return encoder;
  }

  std::shared_ptr<Index> plain_additive(const Header& head, const std::string& tag) {
    return filled(head, additive_quantizer(head, tag));
  }

  std::shared_ptr<Index> summed_centroids(const Header& head) {
    require_screened(head.metric);
    return index_of<Flat>(read_summed_centroids(in_, head, backend_));
  }

  std::shared_ptr<Index> multi_index(const Header& head) {
    in_.check(head.dim > 0, "d is 0");
    return index_of<MultiIndex>(backend_, read_product_quantizer(in_, head));
  }

  std::shared_ptr<Index> plain_codes(const Header& head, const std::string& tag) {
    in_.check(head.dim > 0, "d is 0");
    const Metric metric = tag == "IxPQ" || tag == "IxPo" ? Metric::l2 : head.metric;
    auto made = std::make_unique<CodesIndex>(
        backend_, tag == "IxSQ" ? read_scalar_quantizer(in_, head) : read_product_quantizer(in_, head), metric);
    codes_.fill_plain(*made, head.rows);
    if (tag == "IxPq" || tag == "IxPo") made->polysemous_ht.set(read_polysemous_threshold(in_, made->encoder().format));
    return std::make_shared<Index>(std::move(made));
  }

  /// The codes of a record that is not fast-scan come before its centre, so they are all held on the host at first.
  std::shared_ptr<Index> plain_rabitq(const Header& head, const std::string& tag) {
    in_.check(head.dim > 0, "d is 0");
    Quantizer encoder = read_rabitq_quantizer(in_, tag, head.dim, head.metric);
    const bool blocks = tag == "Irfn";
    CodedRows rows;
    int64_t position = 0;
    if (!blocks) {
      in_.take_count(head.rows * encoder.format.bytes(), "the codes");
      codes_.append_codes(rows, encoder, 0, head.rows, position);
    }
    read_rabitq_centre(in_, head, encoder);
    encoder.form =
        blocks ? read_rabitq_block_form(in_, encoder.format) : FileForm{.query_bits = in_.take<uint8_t>("qb")};
    if (blocks) in_.take_count(CodeBlocks(encoder).bytes_for(head.rows), "the codes");
    auto made = std::make_unique<CodesIndex>(backend_, encoder, head.metric);
    const auto next = [&] {
      const int64_t step = blocks ? round_up(codes_.chunk_rows(encoder.format), encoder.form.block_rows) : 0;
      codes_.append_codes(rows, encoder, 0, std::min(head.rows - position, step), position);
      return std::exchange(rows, {});
    };
    if (head.rows > 0)
      made->load(in_.expect(head.rows - position, made->code_bytes(), "the codes") ? head.rows : 0, next);
    return std::make_shared<Index>(std::move(made));
  }

  std::shared_ptr<Index> ivf(const Header& head, const std::string& tag, int depth, RowNumbers* numbers) {
    in_.check(head.dim > 0, "d is 0");
    Ivf::Shape shape{Quantizer::floats(head.dim), head.metric, in_.take<int64_t>("nlist"), /*residual=*/false};
    const auto probes = in_.take<uint64_t>("nprobe");
    const bool rabitq = is_rabitq_tag(tag, /*in_lists=*/true);
    const bool additive = tag == "IwQR" || is_additive_tag(tag, /*in_lists=*/true);
    const bool maps =
        std::exchange(maps_, false) && tag != "IBwF" && !additive && !rabitq;  // Centroids are always read.
    const std::shared_ptr<Index> quantizer = tag == "IBwF" ? binary_index(/*is_quantizer=*/true) : index(depth + 1);
    in_.check(!head.trained || quantizer->size() == shape.lists, "there are ", shape.lists, " lists, but ",
              quantizer->size(), " centroids");
    const int map = in_.take<uint8_t>("the kind of direct map");
    in_.check(map <= 2, "the kind of direct map is ", map);
    in_.skip(in_.take<uint64_t>("the direct map"), sizeof(int64_t), "the direct map");
    if (map == 2) in_.skip(in_.take<uint64_t>("the direct map"), 2 * sizeof(int64_t), "the direct map");

    if (tag == "IwQR") return refined_pq_lists(head, std::move(shape), quantizer, probes, map, numbers);
    if (tag == "IBwF") {
      shape = Ivf::Shape::of_bits(head.dim, shape.lists);
    } else if (tag == "IwPQ") {
      shape.residual = in_.take_flag("by_residual");
      in_.take<uint64_t>("the code size");
      shape.encoder = read_product_quantizer(in_, head);
    } else if (tag == "IwPf") {
      shape.residual = in_.take_flag("by_residual");
      in_.take<uint64_t>("the code size");
      const FileForm form = read_product_block_form(in_, /*in_lists=*/true);
      shape.encoder = read_nibble_quantizer(in_, head);
      shape.encoder.form = form;
    } else if (additive) {
      const auto bytes = in_.take<uint64_t>("the code size");
      shape.encoder = read_additive_quantizer(in_, head, tag);
      codes_.set_additive_bytes(checked_additive_bytes(in_, shape.encoder, bytes));
      shape.residual = in_.take_flag("by_residual");
      in_.take<int32_t>("the flag for tables");
    } else if (rabitq) {
      shape.encoder = read_rabitq_quantizer(in_, tag, head.dim, head.metric);
      shape.encoder.form = read_rabitq_ivf_form(in_, tag, shape.encoder.format);
      shape.residual = true;
    } else if (tag != "IwFl") {
      shape.encoder = read_scalar_quantizer(in_, head);
      in_.take_count(shape.encoder.format.bytes(), "a code");
      shape.residual = tag == "IwSQ" || in_.take_flag("by_residual");
    }
    const size_t code_bytes = additive ? codes_.additive_bytes() : shape.encoder.format.bytes();
    const std::string lists_tag = in_.take_tag();
    const bool blocks = shape.encoder.form.block_rows > 0;
    if (blocks ? lists_tag != "ilbl" : lists_tag != "ilar" && (lists_tag != "ilod" || additive))
      refuse_tag(in_, lists_tag, "inverted lists");
    const std::vector<ListSize> sizes =
        lists_tag == "ilar" ? read_list_sizes(in_, shape.lists, code_bytes) : std::vector<ListSize>();
    FoundLists found;
    if (lists_tag == "ilod") found = map_separate_lists(in_, origin_, shape.lists, code_bytes);
    // Direct bytes cannot hold a residual below 0, so an index that has none yet is better off without.
    if (sizes.empty() && found.ids.empty() && shape.encoder.takes_only_whole_numbers()) shape.residual = false;
    auto made = std::make_unique<Ivf>(backend_, std::move(shape), quantizer);
    made->nprobe.set(probes);
    made->set_direct_map(static_cast<DirectMap>(map));
    if (numbers != nullptr) numbers->from_lists = true;
    in_.check(made->trained() || (sizes.empty() && found.ids.empty()), "an index that is not trained holds vectors");
    if (maps && !sizes.empty()) found = map_lists(in_, origin_, made->nlist(), code_bytes, sizes);
    if (blocks) {
      codes_.fill_block_lists(*made, numbers);
    } else if (found.ids.empty()) {
      codes_.fill_lists(*made, sizes, numbers);
    } else {
      found.layout.ids = ids_of_lists(*made, found, numbers);
      made->map_lists(std::move(found.layout));
      if (!maps) made->unmap();
      has_mapped_ = maps;
    }
    return std::make_shared<Index>(std::move(made));
  }

  /// This library leaves no gaps among the rows' numbers, but those of another's file must be read to tell.
  std::shared_ptr<const MappedIds> ids_of_lists(const Ivf& made, const FoundLists& found, RowNumbers* numbers) const {
    const MappedIds::Kind kind = numbers != nullptr ? MappedIds::Kind::positions : MappedIds::Kind::either;
    auto ids = std::make_shared<const MappedIds>(made.backend(), found.layout.memory, found.ids, kind);
    if (numbers == nullptr || origin_.has_trailer || ids->are_positions()) return ids;
    std::vector<int64_t> ranks = ids->read();
    numbers->in_file = close_gaps(in_, ranks);
    return ids->renumbered(std::move(ranks));
  }

  /// The second PQ and its codes follow the lists, so all are held on the host at first.
  std::shared_ptr<Index> refined_pq_lists(const Header& head, Ivf::Shape shape, const std::shared_ptr<Index>& quantizer,
                                          uint64_t probes, int map, RowNumbers* numbers) {
    shape.residual = in_.take_flag("by_residual");
    RefinedLists found = read_refined_lists(in_, head, shape.lists);
    shape.encoder = std::move(found.encoder);
    auto made = std::make_unique<Ivf>(backend_, std::move(shape), quantizer);
    made->nprobe.set(probes);
    made->set_direct_map(static_cast<DirectMap>(map));
    if (numbers != nullptr) numbers->from_lists = true;
    in_.check(made->trained() || found.ids.empty(), "an index that is not trained holds vectors");
    if (!found.ids.empty())
      made->load_lists(std::ssize(found.ids), found.ids, [&] { return std::exchange(found.rows, {}); });
    return std::make_shared<Index>(std::move(made));
  }

  std::shared_ptr<Index> hnsw(const Header& head, const std::string& tag) {
    GraphRecord record = read_graph(in_, tag);
    const bool binary = tag.starts_with("IB");
    const std::string stored = in_.take_tag();
    const bool two_level = tag == "IHN2" && stored == "Ix2L";
    const bool rabitq = stored == "Ixrq" || stored == "Ixrr";
    if (binary ? stored != "IBxF" : !two_level && (!is_rerank_tag(stored) || rabitq != (tag == "IHNr")))
      refuse_tag(in_, stored, "the vectors of an HNSW index");
    const Header own = binary ? binary_header() : header();
    in_.check(own.dim == head.dim && own.rows == head.rows, "an HNSW index and its vectors differ in size");
    in_.check(own.metric == head.metric, "an HNSW index and its vectors differ in metric");
    in_.check(head.dim > 0, "d is 0");
    Quantizer encoder = binary             ? Quantizer::bits(own.dim)
                        : stored == "IxSQ" ? read_scalar_quantizer(in_, own)
                        : stored == "IxPq" ? read_product_quantizer(in_, own)
                        : two_level        ? additive_quantizer(own, stored)
                        : rabitq           ? read_rabitq_quantizer(in_, stored, own.dim, own.metric)
                                           : Quantizer::floats(own.dim);
    const std::vector<uint8_t> codes = rabitq ? read_rabitq_nodes(in_, own, encoder) : std::vector<uint8_t>();
    encoder.form.nsg = is_nsg_tag(tag);
    const bool base_only = record.base_only;
    Graph graph = Graph::of(std::exchange(record.flat, {}));
    auto made = std::make_unique<Hnsw>(backend_, encoder, own.metric, graph);
    made->set_parameter("efConstruction", record.ef_construction);
    made->set_parameter("efSearch", record.ef_search);
    if (!made->is_coded()) {
      made->load(NodeStore(rows(own, made->backend(), /*read_by_key=*/true, own.rows)), std::move(graph), base_only);
    } else {
      if (!rabitq) in_.take_count(own.rows * made->code_bytes(), "the codes");
      in_.check(made->trained() || (own.rows == 0 && graph.end() == 0), "an index that is not trained holds vectors");
      if (made->trained()) made->load(node_codes(*made, rabitq ? 0 : own.rows, codes), std::move(graph), base_only);
    }
    if (stored == "IxPq") in_.skip(1, 2 * sizeof(int32_t) + 1, "the settings of a PQ search");
    return std::make_shared<Index>(std::move(made));
  }

  /// The codes that were read `earlier`, or the next `count`.
  NodeStore node_codes(const Hnsw& made, int64_t count, std::span<const uint8_t> earlier) {
    const Quantizer& encoder = made.encoder();
    NodeStore store(made.backend(), made.metric(), encoder);
    if (in_.expect(count, made.code_bytes(), "the codes")) store.reserve(count);
    if (!earlier.empty()) store.append_codes(earlier);
    for (int64_t position = 0; position < count;) {
      CodedRows chunk;
      codes_.append_codes(chunk, encoder, 0, std::min(count - position, codes_.chunk_rows(encoder.format)), position);
      store.append_codes(chunk.codes);
    }
    return store;
  }

  std::shared_ptr<Index> lsh(const Header& head) {
    Lsh::Shape shape;
    shape.bits = in_.take<int32_t>("nbits");
    shape.rotate = in_.take_flag("the rotation flag");
    shape.train_thresholds = in_.take_flag("the threshold flag");
    shape.thresholds = in_.take_finite_array("the thresholds");
    if (!head.trained || !shape.train_thresholds) shape.thresholds.clear();
    in_.take<int32_t>("the code size");
    if (shape.rotate) {
      shape.rotation = read_transform(in_).matrix;
      in_.check(!shape.rotation.empty(), "the rotation is missing");
    } else {
      skip_transform(in_);
    }
    auto made = std::make_unique<Lsh>(backend_->host(), head.dim, std::move(shape));
    codes_.fill_plain(*made, head.rows);
    return std::make_shared<Index>(std::move(made));
  }

  Input& in_;
  std::shared_ptr<Backend> backend_;
  const Origin& origin_;
  bool maps_;  ///< Whether the rows that come next are to stay in the file.
  bool has_mapped_ = false;
  CodeReader codes_{in_, *backend_};
};

}  // namespace

std::shared_ptr<Index> read_index(Input& input, const std::shared_ptr<Backend>& backend, Holds holds,
                                  const Origin& origin) {
  RecordReader reader(input, backend, origin);
  std::shared_ptr<Index> index =
      input.blame([&] { return holds == Holds::bits ? reader.binary_index(/*is_quantizer=*/false) : reader.index(0); });
  if (origin.read_only && reader.has_mapped()) index->freeze_rows();
  return index;
}

}  // namespace nearside
