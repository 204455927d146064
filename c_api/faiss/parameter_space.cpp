#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <list>
#include <string>

#include "c_api/support/arguments.hpp"
#include "faiss/c_api/AutoTune_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

/// A range has a name, and never any values.
using RangeHandle = Holder<Kind::parameter_range, std::string>;

struct SpaceHandle : HandleOf<Kind::parameter_space> {
  size_t combinations() const { return ranges.empty() ? 1 : 0; }
  std::list<RangeHandle> ranges;
};

template <typename Target>
void set_one(Target& handle, std::string_view name, double value) {
  if (name == "verbose") {
    handle.verbose = value != 0;
    return;
  }
  require(handle.index->engine().set_parameter(name, name == "k_factor_rf" ? std::trunc(value) : value),
          "the setting \"", shortened(name),
          "\" does not apply to this index; IVF has nprobe and max_codes, PQ ht, RFlat k_factor_rf, and HNSW efSearch");
}

template <typename Target>
void set_item(Target& index, std::string_view item) {
  const size_t sign = item.find('=');
  const char* end = item.data() + item.size();
  double value = 0;
  const auto parsed = std::from_chars(sign < item.size() ? item.data() + sign + 1 : end, end, value);
  require(parsed.ec == std::errc() && parsed.ptr == end, "description has the item \"", shortened(item),
          "\"; each must be a name and a number, as in \"nprobe=32\"");
  set_one(index, item.substr(0, sign), value);
}

template <typename Target>
int set_named(const FaissParameterSpace* space, void* index, const char* name, double value) {
  return guarded([&] {
    unwrap<SpaceHandle>(space, "space");
    set_one(unwrap<Target>(index, "index"), &pointee(name, "name"), value);
  });
}

template <typename Target>
int set_described(const FaissParameterSpace* space, void* index, const char* description) {
  return guarded([&] {
    unwrap<SpaceHandle>(space, "space");
    auto& target = unwrap<Target>(index, "index");
    for (std::string_view rest = &pointee(description, "description"); !rest.empty();) {
      const std::string_view item = rest.substr(0, rest.find_first_of(", "));
      if (!item.empty()) set_item(target, item);
      rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    }
  });
}

void require_combination(const FaissParameterSpace* space, size_t number) {
  const size_t count = unwrap<SpaceHandle>(space, "space").combinations();
  require(number < count, "number is ", number, "; the space has ", count, " combinations");
}

}  // namespace

int faiss_ParameterSpace_new(FaissParameterSpace** space) {
  return construct(space, "space", [&] { return new SpaceHandle; });
}

void faiss_ParameterSpace_free(FaissParameterSpace* obj) { destroy<SpaceHandle>(obj, "obj"); }

int faiss_ParameterSpace_set_index_parameter(const FaissParameterSpace* space, FaissIndex* index, const char* name,
                                             double value) {
  return set_named<IndexHandle>(space, index, name, value);
}

int faiss_ParameterSpace_set_index_parameters(const FaissParameterSpace* space, FaissIndex* index,
                                              const char* description) {
  return set_described<IndexHandle>(space, index, description);
}

int faiss_ParameterSpace_set_index_parameter_binary(const FaissParameterSpace* space, FaissIndexBinary* index,
                                                    const char* name, double value) {
  return set_named<BinaryHandle>(space, index, name, value);
}

int faiss_ParameterSpace_set_index_parameters_binary(const FaissParameterSpace* space, FaissIndexBinary* index,
                                                     const char* description) {
  return set_described<BinaryHandle>(space, index, description);
}

int faiss_ParameterSpace_add_range(FaissParameterSpace* space, const char* name, FaissParameterRange** p_range) {
  return guarded([&] {
    auto& ranges = unwrap<SpaceHandle>(space, "space").ranges;
    const auto found = std::ranges::find(ranges, &pointee(name, "name"), &RangeHandle::value);
    RangeHandle& range = found != ranges.end() ? *found : ranges.emplace_back(std::in_place, name);
    if (p_range != nullptr) *p_range = wrap<FaissParameterRange>(&range);
  });
}

const char* faiss_ParameterRange_name(const FaissParameterRange* range) {
  return guarded_value([&] { return unwrap<RangeHandle>(range, "range").value.c_str(); });
}

void faiss_ParameterRange_values(FaissParameterRange* range, double** p_values, size_t* p_size) {
  lend_array(p_values, "p_values", p_size, [&] {
    unwrap<RangeHandle>(range, "range");
    return std::span<double>();
  });
}

size_t faiss_ParameterSpace_n_combinations(const FaissParameterSpace* space) {
  return guarded_value([&] { return unwrap<SpaceHandle>(space, "space").combinations(); });
}

// Ranges are always empty, so the only possible combination is the empty one.
int faiss_ParameterSpace_combination_name(const FaissParameterSpace* space, size_t number, char* buffer, size_t size) {
  return guarded([&] {
    require_combination(space, number);
    require(size > 0, "size is 0; it must be at least 1");
    pointee(buffer, "buffer") = 0;
  });
}

int faiss_ParameterSpace_set_index_parameters_cno(const FaissParameterSpace* space, FaissIndex* index, size_t number) {
  return guarded([&] {
    require_combination(space, number);
    unwrap_index(index);
  });
}

int faiss_ParameterSpace_set_index_parameters_cno_binary(const FaissParameterSpace* space, FaissIndexBinary* index,
                                                         size_t number) {
  return guarded([&] {
    require_combination(space, number);
    unwrap_binary(index);
  });
}

void faiss_ParameterSpace_display(const FaissParameterSpace* space) {
  guarded([&] {
    const auto& self = unwrap<SpaceHandle>(space, "space");
    std::printf("%zu ranges, %zu combinations\n", self.ranges.size(), self.combinations());
    for (const RangeHandle& range : self.ranges) std::printf("  %s\n", range.value.c_str());
  });
}
