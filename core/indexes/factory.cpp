#include "core/indexes/factory.hpp"

#include <array>
#include <charconv>
#include <string>
#include <utility>

#include "core/base/metrics.hpp"
#include "core/indexes/codes_index.hpp"
#include "core/indexes/flat.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/ivf.hpp"
#include "core/indexes/pre_transform.hpp"
#include "core/indexes/refine.hpp"
#include "core/quantize/kmeans.hpp"

namespace nearside {
namespace {

/// Unsupported components of Faiss's factory strings, by prefix.
constexpr std::array<std::pair<std::string_view, const char*>, 14> kUnsupportedParts{{
    {"fs", "fast-scan PQ"},
    {"+", "a second PQ code that refines the first"},
    {"Dedup", "an IVF index that merges equal vectors"},
    {"(", "a quantizer other than Flat or HNSW"},
    {"_NSG", "a quantizer other than Flat or HNSW"},
    {"IMI", "the inverted multi-index"},
    {"NSG", "an NSG graph"},
    {"NNDescent", "an NN-descent graph"},
    {"RQ", "a residual quantizer"},
    {"PRQ", "a residual quantizer"},
    {"LSQ", "a local-search quantizer"},
    {"PLSQ", "a local-search quantizer"},
    {",Refine(", "re-ranking by anything but one set of vectors or codes"},
    {"BHash", "a binary index other than Flat, IVF and HNSW"},
}};

class Parser {
 public:
  Parser(std::string_view description, int dim) : whole_(description), rest_(description), dim_(dim) {}

  Recipe parse() {
    Recipe recipe;
    const size_t ids_at = take_id_map(recipe);
    take_rerank(recipe);
    while (const std::optional<Transform> transform = take_transform()) {
      transform->check();
      require(recipe.transforms.size() < kMaxTransforms, "description has more than ", kMaxTransforms, " transforms");
      recipe.transforms.push_back(*transform);
      dim_ = transform->dim_out;
      expect(",", "a comma and an index");
      // A re-rank finds its vectors by position, so the ids must stay outside it.
      if (rest_.data() == &text_[ids_at] && !recipe.rerank) recipe.transforms_before_ids = recipe.transforms.size();
    }
    recipe.encoder = Quantizer::floats(dim_);
    if (take("HNSW")) {
      recipe.graph_degree = take_degree();
      if (take(",") || take("_")) recipe.encoder = take_encoder(/*in_lists=*/false, /*alone=*/false);
      if (recipe.encoder.is_rabitq()) refuse_part("a graph over RaBitQ codes");
    } else if (take("LSH")) {
      recipe.hashing = {at_number() ? take_number() : dim_, take("r"), take("t"), {}, {}};
    } else {
      if (take("IVF")) {
        recipe.lists = take_nlist();
        if (take("_HNSW")) recipe.graph_degree = take_degree();
        expect(take("(Flat),") ? "" : ",", "a comma and a code, as in \"IVF1024,Flat\"");
      }
      recipe.encoder = take_encoder(recipe.lists > 0, /*alone=*/recipe.lists == 0);
    }
    if (!rest_.empty()) refuse(recipe.rerank ? "the one re-rank, and the end" : "the end, or \",RFlat\"");
    for (const Transform& transform : recipe.transforms) require_codable(transform, recipe.encoder);
    return recipe;
  }

  Recipe parse_binary() {
    Recipe recipe;
    take_id_map(recipe);
    if (take("BHNSW")) {
      recipe.graph_degree = take_degree();
    } else if (take("BIVF")) {
      recipe.lists = take_nlist();
    } else {
      expect("BFlat", "BFlat, BIVF<n> or BHNSW<M>");
    }
    if (!rest_.empty()) refuse("the end");
    return recipe;
  }

 private:
  [[noreturn]] void refuse_part(std::string_view part) const {
    fail(Status::unsupported, "description \"", shortened(whole_), "\" is not supported: it asks for ", part);
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    for (const auto& [start, part] : kUnsupportedParts) {
      if (rest_.starts_with(start)) refuse_part(part);
    }
    fail(Status::unsupported, "description \"", shortened(whole_), "\" is not supported: at \"", shortened(rest_),
         "\" there should be ", wanted);
  }

  /// Takes "IDMap" or "IDMap2" out of the description, wherever it is. Returns where the part after it now starts.
  size_t take_id_map(Recipe& recipe) {
    size_t at = 0;
    for (size_t first = 0, end = 0; first <= whole_.size(); first = end + 1) {
      end = std::min(whole_.find(',', first), whole_.size());
      const std::string_view part = whole_.substr(first, end - first);
      if (part != "IDMap" && part != "IDMap2") {
        text_.append(part).push_back(',');
        continue;
      }
      if (recipe.id_map) refuse_part("more than one IDMap");
      recipe.id_map = part == "IDMap2" ? IdMap::Variant::searchable : IdMap::Variant::plain;
      at = text_.size();
    }
    if (text_.empty()) refuse_part("an IDMap with no index inside it");
    rest_ = std::string_view(text_).substr(0, text_.size() - 1);
    return at;
  }

  /// Takes ",RFlat" or ",Refine(...)" off the end.
  void take_rerank(Recipe& recipe) {
    constexpr std::string_view kStart = ",Refine(";
    if (take_end(",RFlat")) recipe.rerank = {{}, Quantizer::floats(dim_)};
    const size_t at = rest_.rfind(kStart);
    if (recipe.rerank || at == std::string_view::npos || !take_end(")")) return;
    const std::string_view before = rest_.substr(0, at);
    const int dim = dim_;
    rest_.remove_prefix(at + kStart.size());
    recipe.rerank_unit_length = take("L2norm,") || take("L2Norm,");
    RerankCode& code = recipe.rerank.emplace();
    while (const std::optional<Transform> transform = take_transform()) {
      transform->check();
      require(code.transforms.size() + 1 < kMaxTransforms, "description has more than ", kMaxTransforms, " transforms");
      dim_ = code.transforms.emplace_back(*transform).dim_out;
      expect(",", "a comma and a code");
    }
    code.encoder = take_encoder(/*in_lists=*/false, /*alone=*/false);
    if (!rest_.empty()) refuse("the end of the re-rank");
    if (code.encoder.form.block_rows > 0) refuse_part("re-ranking by fast-scan codes");
    for (const Transform& transform : code.transforms) require_codable(transform, code.encoder);
    rest_ = before;
    dim_ = dim;
  }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  bool take_end(std::string_view suffix) {
    if (!rest_.ends_with(suffix)) return false;
    rest_.remove_suffix(suffix.size());
    return true;
  }

  void expect(std::string_view prefix, std::string_view wanted) {
    if (!take(prefix)) refuse(wanted);
  }

  bool at_number() const { return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; }

  int take_number() {
    if (!at_number()) refuse("a number");
    int number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    const std::string_view digits = rest_.substr(0, end - rest_.data());
    require(error == std::errc(), "description has the number ", shortened(digits), ", which is too large");
    rest_.remove_prefix(digits.size());
    return number;
  }

  std::optional<Transform> take_transform() {
    Transform transform;
    transform.dim_in = transform.dim_out = dim_;
    if (take("PCA")) {
      transform.kind = Transform::Kind::pca;
      transform.eigen_power = take("W") ? -0.5F : 0.0F;
      transform.rotate = take("R");
      transform.dim_out = take_number();
    } else if (take("OPQ")) {
      transform.kind = Transform::Kind::opq;
      transform.parts = take_number();
      if (take("_")) transform.dim_out = take_number();
    } else if (take("RR")) {
      transform.kind = Transform::Kind::rotation;
      if (at_number()) transform.dim_out = take_number();
    } else if (take("ITQ")) {
      transform.kind = Transform::Kind::itq;
      if (at_number()) transform.dim_out = take_number();
      transform.reduce = transform.dim_out != dim_;
    } else if (take("Pad")) {
      transform = Transform::remap(dim_, std::max(take_number(), dim_), /*spread=*/false);
    } else if (!take("L2norm") && !take("L2Norm")) {
      return std::nullopt;
    }
    return transform;
  }

  int64_t take_nlist() {
    int64_t lists = take_number();
    lists <<= take("k") ? 10 : take("M") ? 20 : 0;
    require(lists >= 1 && lists <= kMaxClusters, "nlist is ", lists, "; it must be from 1 to ", kMaxClusters);
    return lists;
  }

  int take_degree() { return Graph::empty(at_number() ? take_number() : 32).degree(); }

  /// `alone` says that an index of another kind could stand here.
  Quantizer take_encoder(bool in_lists, bool alone) {
    if (take("Flat")) return Quantizer::floats(dim_);
    if (take("RaBitQ")) return take_rabitq(in_lists);
    const std::string_view name = rest_.substr(0, rest_.find(','));
    if (const std::optional<Quantizer> scalar = Quantizer::scalar(dim_, name); scalar && take(name)) return *scalar;
    expect("PQ", join(alone ? "" : "a code: ", "Flat, ", Quantizer::scalar_names(), ", RaBitQ<b> or PQ<m>",
                      !alone ? "" : ", perhaps after IVF<n>; or HNSW<M> or LSH; or a transform"));
    const int parts = take_number();
    const int bits = take("x") ? take_number() : 8;
    take("np");
    if (!rest_.empty() && rest_[0] != ',') refuse("the end of the PQ code");
    return Quantizer::product(dim_, parts, bits);
  }

  /// "fs" and a block size only choose the layout of the file.
  Quantizer take_rabitq(bool in_lists) {
    const bool blocks = take("fs");
    const int bits = at_number() ? take_number() : 1;
    if (!blocks) return Quantizer::rabitq(dim_, bits, in_lists);
    const int rows = take("_") ? take_number() : 32;
    require(RabitqForm::is_block_size(rows), "bbs is ", rows, "; it must be a multiple of 32, up to ",
            RabitqForm::kMaxBlockRows);
    return Quantizer::rabitq(dim_, bits, in_lists, {.block_rows = rows, .query_bits = 8});
  }

  std::string_view whole_;
  std::string text_;  ///< The description without its IDMap.
  std::string_view rest_;
  int dim_;
};

}  // namespace

Recipe parse_description(std::string_view description, int dim) { return Parser(description, dim).parse(); }

std::shared_ptr<Index> make_index(const Recipe& recipe, const std::shared_ptr<Backend>& backend, Metric metric) {
  const int dim = recipe.encoder.format.dim;
  const bool floats = recipe.encoder.is_float32();
  const auto split = recipe.transforms.begin() + static_cast<ptrdiff_t>(recipe.transforms_before_ids);
  std::vector<Transform> outer(recipe.transforms.begin(), split);
  std::vector<Transform> transforms(split, recipe.transforms.end());
  std::shared_ptr<Index> index;
  const auto make_graph = [&](const Quantizer& encoder) {
    return index_of<Hnsw>(backend, encoder, metric, Graph::empty(recipe.graph_degree));
  };
  const auto make_floats = [&]() -> std::shared_ptr<Index> {
    if (recipe.graph_degree > 0) return make_graph(Quantizer::floats(dim));
    return index_of<Flat>(is_screened(metric) ? backend : backend->host(), dim, metric, Flat::Variant::plain);
  };
  if (recipe.hashing) {
    require(metric == Metric::l2, "metric is ", static_cast<int>(metric), "; LSH takes only METRIC_L2 (1)");
    index = index_of<Lsh>(backend->host(), dim, *recipe.hashing);
  } else if (recipe.lists > 0) {
    index = index_of<Ivf>(backend, Ivf::Shape::of_new(recipe.encoder, metric, recipe.lists), make_floats());
  } else if (recipe.graph_degree > 0) {
    index = make_graph(recipe.encoder);
  } else {
    index = floats ? make_floats() : index_of<CodesIndex>(backend, recipe.encoder, metric);
  }
  if (!transforms.empty()) index = index_of<PreTransform>(std::move(transforms), index);
  if (recipe.rerank && recipe.rerank->is_flat()) {
    index = index_of<RefineIndex>(index, recipe.rerank_unit_length);
  } else if (recipe.rerank) {
    const bool cosine = recipe.rerank_unit_length || index->engine().ranks_by_cosine();
    if (cosine) require_codable(Transform(), recipe.rerank->encoder);
    index = index_of<RefineIndex>(index, cosine, RerankRows(index->backend(), metric, *recipe.rerank),
                                  RefineIndex::Home::host);
  }
  if (recipe.id_map) index = index_of<IdMap>(index, *recipe.id_map);
  return outer.empty() ? index : index_of<PreTransform>(std::move(outer), index);
}

std::shared_ptr<Index> make_binary_index(std::string_view description, const std::shared_ptr<Backend>& backend,
                                         int dim) {
  require(dim % 8 == 0, "d is ", dim, "; it must be a multiple of 8 bits");
  const Recipe recipe = Parser(description, dim).parse_binary();
  std::shared_ptr<Index> index = recipe.graph_degree > 0 ? index_of<Hnsw>(backend, Quantizer::bits(dim), Metric::l2,
                                                                          Graph::empty(recipe.graph_degree))
                                                         : index_of<CodesIndex>(backend, Quantizer::bits(dim));
  if (recipe.lists > 0) index = index_of<Ivf>(backend, Ivf::Shape::of_bits(dim, recipe.lists), index);
  return recipe.id_map ? index_of<IdMap>(index, *recipe.id_map) : index;
}

}  // namespace nearside
