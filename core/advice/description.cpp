#include "core/advice/description.hpp"

#include "core/indexes/flat.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/id_map.hpp"
#include "core/indexes/ivf.hpp"
#include "core/indexes/lsh.hpp"
#include "core/indexes/pre_transform.hpp"
#include "core/indexes/refine.hpp"

namespace nearside {
namespace {

[[noreturn]] void refuse_nameless() {
  fail(Status::unsupported, "the index has a transform or a code that no description can name");
}

std::string additive_name(const AdditiveShape& shape, bool in_graph) {
  const AdditiveLayer& first = shape.layers.front();
  const AdditiveLayer& last = shape.layers.back();
  if (shape.kind == AdditiveShape::Kind::refined_pq) {
    if (first.bits() != 8 || last.bits() != 8) refuse_nameless();
    return join("PQ", first.parts, "+", last.parts);
  }
  if (shape.kind == AdditiveShape::Kind::two_level) {
    return join(in_graph ? "" : "Residual", first.parts == 2 ? join("2x", first.bits()) : join(first.levels),
                in_graph ? "+PQ" : ",PQ", last.parts, last.bits() != 8 ? join("x", last.bits()) : "");
  }
  constexpr size_t kMaxNamedLayers = 32;  // Keeps a description within its limit.
  if (shape.layers.size() > kMaxNamedLayers) refuse_nameless();
  const bool split = shape.kind == AdditiveShape::Kind::split;
  std::string name = join(split ? "P" : "", shape.lsq ? "LSQ" : "RQ", split ? join(first.parts, "x") : "");
  for (const AdditiveLayer& layer : shape.layers)
    name += join(&layer == &first ? "" : "_", layer.depth, "x", layer.bits());
  return name;
}

/// `residual` says whether the codes are of residuals in lists.
std::string code_name(const Quantizer& encoder, bool residual) {
  const CodeFormat& format = encoder.format;
  const int block = encoder.form.block_rows;
  const std::string block_size = block > 32 ? join("_", block) : "";
  if (encoder.is_float32()) return "Flat";
  if (encoder.is_rabitq())
    return join("RaBitQ", block > 0 ? "fs" : "", format.bits > 1 ? join(format.bits) : "", block_size);
  if (encoder.is_additive()) return additive_name(encoder.sum, /*in_graph=*/false);
  if (encoder.is_product()) {
    return join("PQ", format.fields, format.bits != 8 ? join("x", format.bits) : "",
                block > 0 ? join("fs", residual ? "r" : "", block_size) : "");
  }
  if (encoder.scalar_name().empty()) refuse_nameless();
  return std::string(encoder.scalar_name());
}

/// A file keeps only OPQ's matrix, so its subspaces are then those of `encoder`, which may be null.
std::string transform_name(const Transform& transform, const Quantizer* encoder) {
  using Kind = Transform::Kind;
  const int width = transform.dim_out;
  if (transform.kind == Kind::unit_length) return "L2norm";
  if (transform.kind == Kind::rotation) return join("RR", width);
  if (transform.kind == Kind::itq) return join("ITQ", width);
  if (transform.kind == Kind::remap && width >= transform.dim_in) return join("Pad", width);
  if (transform.kind == Kind::pca && (transform.eigen_power == 0 || transform.eigen_power == -0.5F))
    return join("PCA", transform.eigen_power != 0 ? "W" : "", transform.rotate ? "R" : "", width);
  const bool from_file = transform.kind == Kind::linear && encoder != nullptr && encoder->is_product();
  if (transform.kind != Kind::opq && !from_file) refuse_nameless();
  return join("OPQ", from_file ? encoder->format.fields : transform.parts,
              width != transform.dim_in ? join("_", width) : "");
}

std::string chain_name(std::span<const Transform> chain, const Quantizer* encoder) {
  std::string names;
  for (const Transform& transform : chain) names += transform_name(transform, encoder) + ",";
  return names;
}

std::string rerank_name(const RefineIndex& refined) {
  const RerankRows* coded = refined.coded();
  const char* scaling = refined.unit_length() && !refined.inner_engine()->ranks_by_cosine() ? "L2norm," : "";
  if (refined.is_flat()) return *scaling == '\0' ? "RFlat" : "Refine(L2norm,Flat)";
  const RerankCode& code = coded->code();
  return join("Refine(", scaling, chain_name(code.transforms, &code.encoder), code_name(code.encoder, false), ")");
}

std::string graph_name(const Hnsw& index) {
  return index.encoder().form.nsg ? join("NSG", index.graph().width(0)) : join("HNSW", index.graph().degree());
}

std::string lists_name(const Ivf& ivf) {
  const std::shared_ptr<const Engine> quantizer = ivf.quantizer()->snapshot();
  if (const auto* pairs = dynamic_cast<const MultiIndex*>(quantizer.get())) return join("IMI2x", pairs->format().bits);
  const auto* graph = dynamic_cast<const Hnsw*>(quantizer.get());
  return join("IVF", ivf.nlist(), graph != nullptr ? "_" + graph_name(*graph) : "");
}

/// Of an engine that wraps no other.
std::string core_name(const Engine& engine) {
  if (const auto* flat = dynamic_cast<const Flat*>(&engine)) return flat->element() == Element::f32 ? "Flat" : "SQfp16";
  if (const auto* lsh = dynamic_cast<const Lsh*>(&engine))
    return join("LSH", lsh->shape().bits, lsh->shape().rotate ? "r" : "", lsh->shape().train_thresholds ? "t" : "");
  if (const auto* graph = dynamic_cast<const Hnsw*>(&engine)) {
    if (graph->encoder().is_additive()) return join(graph_name(*graph), ",", additive_name(graph->encoder().sum, true));
    return join(graph_name(*graph), graph->is_coded() ? "," + code_name(graph->encoder(), false) : "");
  }
  if (const auto* ivf = dynamic_cast<const Ivf*>(&engine))
    return join(lists_name(*ivf), ",", code_name(*ivf->encoder_settings(), ivf->by_residual()));
  if (engine.encoder_settings() == nullptr) refuse_nameless();
  return code_name(*engine.encoder_settings(), false);
}

}  // namespace

std::string description_of(const Engine& engine) {
  std::vector<std::shared_ptr<const Engine>> members;
  std::vector<const Engine*> layers;
  for (const Engine* layer = &engine; layer != nullptr;) {
    layers.push_back(layer);
    if (layer->is_group()) {
      const std::vector<std::shared_ptr<Index>> all = layer->members();
      if (all.empty()) fail(Status::unsupported, "the index has no shard or replica yet, and so no description");
      layer = members.emplace_back(all[0]->snapshot()).get();
    } else {
      layer = layer->inner_engine();
    }
  }
  std::string ids, transforms, rerank;
  for (const Engine* layer : layers) {
    if (const auto* map = dynamic_cast<const IdMap*>(layer); map != nullptr && ids.empty()) {
      ids = map->variant() == IdMap::Variant::searchable ? "IDMap2," : "IDMap,";
    } else if (const auto* front = dynamic_cast<const PreTransform*>(layer)) {
      transforms += chain_name(front->transforms(), layers.back()->encoder_settings());
    } else if (const auto* refined = dynamic_cast<const RefineIndex*>(layer)) {
      rerank.insert(0, "," + rerank_name(*refined));
    }
  }
  return ids + transforms + core_name(*layers.back()) + rerank;
}

std::optional<double> setting_of(const Engine& engine, std::string_view name) {
  if (const auto* refined = dynamic_cast<const RefineIndex*>(&engine); refined != nullptr && name == "k_factor_rf")
    return refined->factor();
  if (const auto* graph = dynamic_cast<const Hnsw*>(&engine)) {
    if (name == "efSearch") return graph->ef_search();
    if (name == "efConstruction") return graph->ef_construction();
  }
  if (const auto* ivf = dynamic_cast<const Ivf*>(&engine)) {
    if (name == "nlist") return static_cast<double>(ivf->nlist());
    if (name == "nprobe") return static_cast<double>(ivf->nprobe.get());
    if (name == "max_codes") return static_cast<double>(ivf->max_codes.get());
  }
  const auto* coded = dynamic_cast<const CodedEngine*>(&engine);
  if (coded != nullptr && name == "ht" && coded->encoder_settings()->is_product()) return coded->polysemous_ht.get();
  const std::vector<std::shared_ptr<Index>> members = engine.members();
  const std::shared_ptr<Index> inner = members.empty() ? engine.inner() : members[0];
  return inner ? setting_of(inner->engine(), name) : std::nullopt;
}

}  // namespace nearside
