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
constexpr std::array<std::pair<std::string_view, const char*>, 8> kUnsupportedParts{{
    {"fs", "fast-scan codes other than PQ with 4 bits and RaBitQ"},
    {"+", "a second PQ code, which needs lists and a first of 8 bits"},
    {"Dedup", "an IVF index that merges equal vectors"},
    {"ZnLattice", "a lattice code"},
    {"RCQ", "a residual coarse quantizer outside an IVF index"},
    {"NNDescent", "an NN-descent graph"},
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
    if (take_graph(recipe)) {
      const bool nsg = recipe.encoder.form.nsg;
      if (take(",") || take("_"))
        recipe.encoder = at_number() && !nsg ? take_two_level("+") : take_encoder(/*in_lists=*/false, /*alone=*/false);
      if (nsg && recipe.encoder.is_rabitq()) refuse_part("an NSG graph over RaBitQ codes");
      if (recipe.encoder.is_additive() && !recipe.encoder.sum.is_aligned()) refuse_part("a graph over RQ codes");
      if (recipe.encoder.form.block_rows > 0) refuse_part("a graph over fast-scan codes");
      recipe.encoder.form.nsg = nsg;
    } else if (take("Residual")) {
      recipe.encoder = take_two_level(",");
    } else if (take("LSH")) {
      recipe.hashing = {at_number() ? take_number() : dim_, take("r"), take("t"), {}, {}};
    } else {
      if (take_lists(recipe)) expect(",", "a comma and a code, as in \"IVF1024,Flat\"");
      recipe.encoder = take_encoder(recipe.lists > 0, /*alone=*/recipe.lists == 0);
      recipe.residual = residual_;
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
    if (code.encoder.is_additive()) refuse_part("re-ranking by RQ codes");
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

  /// An NSG is a graph with as many links on level 0, which is saved as that level alone.
  bool take_graph(Recipe& recipe) {
    if (take("HNSW")) {
      recipe.graph_degree = take_degree();
    } else if (take("NSG")) {
      recipe.graph_degree = degree_of_nsg(at_number() ? take_number() : 32);
      recipe.encoder.form.nsg = true;
    }
    return recipe.graph_degree > 0;
  }

  bool take_lists(Recipe& recipe) {
    if (take("IMI2x")) {
      const int bits = take_number();
      if (bits > MultiIndex::kMaxBits) refuse_part(join("a multi-index past 2x", MultiIndex::kMaxBits));
      recipe.multi_index = Quantizer::product(dim_, 2, bits);
      recipe.lists = int64_t{1} << 2 * bits;
      return true;
    }
    if (!take("IVF")) return false;
    recipe.lists = take_nlist();
    Recipe coarse;
    coarse.encoder = Quantizer::floats(dim_);
    if (take("_")) {
      if (!take_graph(coarse)) refuse("HNSW<M> or NSG<R>");
    } else if (take("(RCQ")) {  // The centroids are those of k-means, and are saved as they are.
      const int64_t stages = take_number_and_x();
      const int64_t bits = stages * take_number();
      expect(")", "a closing bracket");
      require(bits < 32 && recipe.lists == int64_t{1} << bits, "nlist is ", recipe.lists, "; RCQ has 2^", bits);
    } else if (take("(")) {
      const std::string_view inside = rest_.substr(0, rest_.find(')'));
      if (inside.find('(') != std::string_view::npos) refuse_part("a quantizer with brackets of its own");
      coarse = Parser(inside, dim_).parse();
      if (coarse.id_map) refuse_part("a quantizer with an IDMap");
      take(inside);
      expect(")", "a closing bracket");
    }
    recipe.coarse = std::make_shared<const Recipe>(std::move(coarse));
    return true;
  }

  /// `alone` says that an index of another kind could stand here.
  Quantizer take_encoder(bool in_lists, bool alone) {
    if (take("Flat")) return Quantizer::floats(dim_);
    if (take("RaBitQ")) return take_rabitq(in_lists);
    if (take("RQ")) return take_additive({AdditiveShape::Kind::residual, /*lsq=*/false});
    if (take("LSQ")) return take_additive({AdditiveShape::Kind::residual, /*lsq=*/true});
    if (take("PRQ")) return take_additive({AdditiveShape::Kind::split, /*lsq=*/false});
    if (take("PLSQ")) return take_additive({AdditiveShape::Kind::split, /*lsq=*/true});
    const std::string_view name = rest_.substr(0, rest_.find(','));
    if (const std::optional<Quantizer> scalar = Quantizer::scalar(dim_, name); scalar && take(name)) return *scalar;
    expect("PQ", join(alone ? "" : "a code: ", "Flat, ", Quantizer::scalar_names(), ", RaBitQ<b>, RQ<m>x<b> or PQ<m>",
                      !alone ? "" : ", perhaps after IVF<n>; or HNSW<M>, NSG<R> or LSH; or a transform"));
    const int parts = take_number();
    if (in_lists && take("+")) return take_refined_pq(parts);
    const int bits = take("x") ? take_number() : 8;
    const bool blocks = bits == 4 && take("fs");
    if (blocks) residual_ = in_lists && take("r");
    const int block_rows = blocks ? take_block_rows() : 0;
    take("np");
    if (!rest_.empty() && rest_[0] != ',') refuse("the end of the PQ code");
    Quantizer encoder = Quantizer::product(dim_, parts, bits);
    encoder.form.block_rows = block_rows;
    return encoder;
  }

  int take_block_rows() {
    const int rows = take("_") ? take_number() : 32;
    require(FileForm::is_block_size(rows), "bbs is ", rows, "; it must be a multiple of 32, up to ",
            FileForm::kMaxBlockRows);
    return rows;
  }

  int take_number_and_x() {
    const int number = take_number();
    expect("x", "x and a number, as in \"RQ8x8\" or \"PRQ2x4x8\"");
    return number;
  }

  /// The suffix that says how Faiss keeps the norms has no effect, since lists keep their own.
  Quantizer take_additive(AdditiveShape shape) {
    const bool split = shape.kind == AdditiveShape::Kind::split;
    const int parts = split ? take_number_and_x() : 1;
    bool more = true;
    while (more) {
      const int depth = take_number_and_x();
      const int64_t levels = checked_levels(take_number());
      if (shape.layers.empty() || shape.layers.back().levels != levels) shape.layers.push_back({parts, 0, levels});
      shape.layers.back().depth += depth;
      more = !split && !shape.lsq && !rest_.starts_with("_N") && take("_");
    }
    for (const char* norm :
         {"_Nfloat", "_Nnone", "_Nqint8", "_Nqint4", "_Ncqint8", "_Ncqint4", "_Nrq2x4", "_Nlsq2x4"}) {
      if (take(norm)) break;
    }
    if (!rest_.empty() && rest_[0] != ',') refuse("the end of the RQ code");
    return Quantizer::additive(dim_, std::move(shape));
  }

  /// "<n>" or "2x<b>", then `between`, and a PQ.
  Quantizer take_two_level(std::string_view between) {
    const bool halves = take("2x");
    const AdditiveLayer coarse{halves ? 2 : 1, 1, halves ? checked_levels(take_number()) : take_number()};
    expect(join(between, "PQ"), join('"', between, "PQ<m>\""));
    const int parts = take_number();
    const int64_t levels = checked_levels(take("x") ? take_number() : 8);
    take("np");
    return Quantizer::additive(dim_, {AdditiveShape::Kind::two_level, false, {coarse, {parts, 1, levels}}});
  }

  Quantizer take_refined_pq(int parts) {
    constexpr int kLevels = 256;
    return Quantizer::additive(
        dim_, {AdditiveShape::Kind::refined_pq, false, {{parts, 1, kLevels}, {take_number(), 1, kLevels}}});
  }

  /// "fs" and a block size only choose the layout of the file.
  Quantizer take_rabitq(bool in_lists) {
    const bool blocks = take("fs");
    const int bits = at_number() ? take_number() : 1;
    if (!blocks) return Quantizer::rabitq(dim_, bits, in_lists);
    return Quantizer::rabitq(dim_, bits, in_lists, {.block_rows = take_block_rows(), .query_bits = 8});
  }

  std::string_view whole_;
  std::string text_;  ///< The description without its IDMap.
  std::string_view rest_;
  int dim_;
  bool residual_ = true;  ///< False once it has taken a fast-scan PQ with no "r".
};

}  // namespace

Recipe parse_description(std::string_view description, int dim) { return Parser(description, dim).parse(); }

std::shared_ptr<Index> make_index(const Recipe& recipe, const std::shared_ptr<Backend>& backend, Metric metric) {
  const int dim = recipe.encoder.format.dim;
  const bool floats = recipe.encoder.is_float32();
  const auto split = recipe.transforms.begin() + static_cast<ptrdiff_t>(recipe.transforms_before_ids);
  std::vector<Transform> outer(recipe.transforms.begin(), split);
  std::vector<Transform> transforms(split, recipe.transforms.end());
  require(!recipe.encoder.sum.is_aligned() || metric == Metric::l2, "metric is ", static_cast<int>(metric),
          "; two-level codes and PQ<m>+<n> take only METRIC_L2 (1)");
  std::shared_ptr<Index> index;
  if (recipe.hashing) {
    require(metric == Metric::l2, "metric is ", static_cast<int>(metric), "; LSH takes only METRIC_L2 (1)");
    index = index_of<Lsh>(backend->host(), dim, *recipe.hashing);
  } else if (recipe.lists > 0) {
    require(!recipe.multi_index || metric == Metric::l2, "metric is ", static_cast<int>(metric),
            "; IMI takes only METRIC_L2 (1)");
    const std::shared_ptr<Index> quantizer =
        recipe.multi_index
            ? index_of<MultiIndex>(backend, *recipe.multi_index)
            : make_index(*recipe.coarse, recipe.encoder.is_additive() ? backend->host() : backend, metric);
    index =
        index_of<Ivf>(backend, Ivf::Shape::of_new(recipe.encoder, metric, recipe.lists, recipe.residual), quantizer);
  } else if (recipe.graph_degree > 0) {
    index = index_of<Hnsw>(backend, recipe.encoder, metric, Graph::empty(recipe.graph_degree));
  } else if (floats) {
    index = index_of<Flat>(is_screened(metric) ? backend : backend->host(), dim, metric, Flat::Variant::plain);
  } else {
    index = index_of<CodesIndex>(backend, recipe.encoder, metric);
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
