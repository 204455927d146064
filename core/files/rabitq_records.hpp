// The parts of Faiss's records that only RaBitQ indexes have.
#pragma once

#include "core/files/block_records.hpp"

namespace nearside {

bool is_rabitq_tag(const std::string& tag, bool in_lists);
const char* rabitq_tag(const Quantizer& encoder, bool in_lists);

/// Reads the quantizer's own fields, which come first.
Quantizer read_rabitq_quantizer(Input& input, const std::string& tag, int dim, Metric metric);
void write_rabitq_quantizer(Output& output, const Quantizer& encoder, Metric metric);

/// The fields of an IVF record between its quantizer and its lists.
FileForm read_rabitq_ivf_form(Input& input, const std::string& tag, const CodeFormat& format);
void write_rabitq_ivf_form(Output& output, const Quantizer& encoder);

/// The fields of a fast-scan record with no lists between its centre and its codes.
FileForm read_rabitq_block_form(Input& input, const CodeFormat& format);
void write_rabitq_block_form(Output& output, const Quantizer& encoder, int64_t rows);

}  // namespace nearside
