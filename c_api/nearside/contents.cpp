#include "nearside/contents.h"

#include "c_api/support/arguments.hpp"
#include "core/advice/description.hpp"

using namespace nearside;
using namespace nearside::c_api;

nearside_status nearside_index_describe(const FaissIndex* index, char* text, size_t capacity) {
  return guarded_status([&] {
    const std::string description = description_of(*unwrap_index(index).snapshot());
    require(description.size() < capacity, "capacity is ", capacity, "; the description needs ",
            description.size() + 1);
    std::memcpy(&pointee(text, "text"), description.c_str(), description.size() + 1);
  });
}

nearside_status nearside_index_setting(const FaissIndex* index, const char* name, double* p_value) {
  return guarded_status([&] {
    double& out = pointee(p_value, "p_value");
    const std::optional<double> value = setting_of(unwrap_index(index).engine(), &pointee(name, "name"));
    if (!value) fail(Status::unsupported, "index has no setting \"", shortened(name), "\"");
    out = *value;
  });
}

nearside_status nearside_index_contains(const FaissIndex* index, idx_t n, const idx_t* ids, uint8_t* found) {
  return guarded_status([&] {
    const Index& self = unwrap_index(index);
    const std::span asked(checked_array(ids, checked_count(n), "ids"), static_cast<size_t>(n));
    checked_array(found, n, "found");
    self.read([&](const Engine& engine) {
      std::ranges::transform(engine.ids().find(asked), found, [](int64_t key) { return key != kNotFound ? 1 : 0; });
    });
  });
}

nearside_status nearside_index_ids(const FaissIndex* index, idx_t capacity, idx_t* ids, idx_t* p_count) {
  return guarded_status([&] {
    idx_t& count = pointee(p_count, "p_count");
    checked_array(ids, checked_count(capacity, "capacity"), "ids");
    const std::shared_ptr<const Engine> engine = unwrap_index(index).snapshot();
    for_each_chunk(engine->size() <= capacity ? engine->size() : 0, sizeof(idx_t), [&](int64_t first, int64_t length) {
      std::ranges::copy(engine->ids().ids_from(first, length), ids + first);
    });
    count = engine->size();
  });
}
