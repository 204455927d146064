#include <algorithm>

#include "core/files/records.hpp"

namespace nearside {
namespace {

using Kind = Transform::Kind;

void read_matrix(Input& input, Transform& transform) {
  const bool biased = input.take_flag("a transform's bias flag");
  transform.matrix = input.take_finite_array("a transform's matrix");
  transform.bias = input.take_finite_array("a transform's bias");
  if (!biased) transform.bias.clear();
}

Transform read_nested(Input& input, bool outermost) {
  Transform transform;
  const std::string tag = input.take_tag();
  if (tag == "LTra" || tag == "rrot") {
    transform.kind = tag == "rrot" ? Kind::rotation : Kind::linear;
    read_matrix(input, transform);
  } else if (tag == "Pcam" || tag == "PcAm" || tag == "PCAm") {
    transform.kind = Kind::pca;
    transform.eigen_power = input.take<float>("a PCA's power");
    input.check(std::abs(transform.eigen_power) <= 16, "a PCA's power is ", transform.eigen_power);
    if (tag == "Pcam") input.take<float>("a PCA's epsilon");
    transform.rotate = input.take_flag("a PCA's rotation flag");
    if (tag != "PCAm") transform.bins = input.take<int32_t>("a PCA's bins");
    transform.mean = input.take_finite_array("a PCA's mean");
    transform.variances = input.take_array<float>("a PCA's eigenvalues");
    transform.directions = input.take_array<float>("a PCA's eigenvectors");
    read_matrix(input, transform);
  } else if (tag == "Viqm") {
    transform.kind = Kind::itq_rotation;
    transform.rounds = std::clamp(input.take<int32_t>("ITQ's rounds"), 0, kMaxTransformRounds);
    input.take<int32_t>("ITQ's seed");
    read_matrix(input, transform);
  } else if (tag == "Viqt" && outermost) {
    transform.kind = Kind::itq;
    transform.mean = input.take_finite_array("ITQ's mean");
    transform.reduce = input.take_flag("ITQ's PCA flag");
    read_nested(input, /*outermost=*/false);
    Transform whole = read_nested(input, /*outermost=*/false);
    transform.matrix = std::move(whole.matrix);
    transform.bias = std::move(whole.bias);
  } else if (tag == "VNrm") {
    const auto order = input.take<float>("the order of a norm");
    if (order != 2) input.decline("a transform scales by the norm of order ", order, ", and only 2 works");
  } else if (tag == "VCnt") {
    transform.kind = Kind::centre;
    transform.mean = input.take_finite_array("a mean");
  } else if (tag == "RmDT") {
    transform.kind = Kind::remap;
    transform.sources = input.take_array<int32_t>("a map of dimensions");
  } else {
    refuse_tag(input, tag, "a transform");
  }
  transform.dim_in = input.take<int32_t>("a transform's input dimension");
  transform.dim_out = input.take<int32_t>("a transform's output dimension");
  const bool trained = input.take_flag("a transform's trained flag");
  if (!outermost) return transform;
  if (const int widest = std::max(transform.dim_in, transform.dim_out);
      transform.has_matrix() && widest > kMaxMatrixDim) {
    input.decline("a transform's matrix has ", widest, " dimensions, and the limit is ", kMaxMatrixDim);
  }
  if (!trained) transform.forget();
  input.blame([&] { transform.check(); });
  input.check(!trained || transform.trained(), "a transform is marked as trained, but has no values");
  return transform;
}

void write_matrix(Output& output, const Transform& transform) {
  output.put<bool>(transform.biased());
  output.put_array<float>(transform.matrix);
  output.put_array<float>(transform.bias);
}

}  // namespace

Transform read_transform(Input& input) { return read_nested(input, /*outermost=*/true); }

void skip_transform(Input& input) { read_nested(input, /*outermost=*/false); }

void write_transform(Output& output, const Transform& transform) {
  switch (transform.kind) {
    case Kind::unit_length:
      output.put_tag("VNrm");
      output.put<float>(2);
      break;
    case Kind::rotation:
    case Kind::opq:
    case Kind::linear:
      output.put_tag(transform.kind == Kind::rotation ? "rrot" : "LTra");
      write_matrix(output, transform);
      break;
    case Kind::pca:
      output.put_tag("Pcam");
      output.put<float>(transform.eigen_power);
      output.put<float>(0);
      output.put<bool>(transform.rotate);
      output.put<int32_t>(transform.bins);
      output.put_array<float>(transform.mean);
      output.put_array<float>(transform.variances);
      output.put_array<float>(transform.directions);
      write_matrix(output, transform);
      break;
    case Kind::itq_rotation:
      output.put_tag("Viqm");
      output.put<int32_t>(transform.rounds);
      output.put<int32_t>(0);
      write_matrix(output, transform);
      break;
    case Kind::itq: {
      output.put_tag("Viqt");
      output.put_array<float>(transform.mean);
      output.put<bool>(transform.reduce);
      // Only the combined matrix is kept and applied, so the ITQ rotation is written untrained.
      write_transform(output, Transform::of(Kind::itq_rotation, transform.dim_out, transform.dim_out));
      Transform whole = transform;
      whole.kind = Kind::linear;
      write_transform(output, whole);
      break;
    }
    case Kind::centre:
      output.put_tag("VCnt");
      output.put_array<float>(transform.mean);
      break;
    case Kind::remap:
      output.put_tag("RmDT");
      output.put_array<int32_t>(transform.sources);
      break;
  }
  output.put<int32_t>(transform.dim_in);
  output.put<int32_t>(transform.dim_out);
  output.put<bool>(transform.trained());
}

}  // namespace nearside
