#include "core/durable/named_files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/indexes/hnsw.hpp"
#include "core/indexes/ivf.hpp"
#include "core/indexes/pre_transform.hpp"
#include "core/io/system.hpp"

namespace nearside {
namespace {

std::optional<LogFile> log_in(Descriptor file) {
  if (!file) return std::nullopt;
  const uint64_t size = file.size();
  return LogFile(std::move(file), size);
}

/// Returns the log if it can continue the file.
std::optional<LogFile> replay(std::optional<LogFile> log, const Descriptor& file, const IndexFile& read,
                              const CallOptions& options) {
  const auto checksum = [&] { return read.trailer ? read.trailer->checksum : checksum_of(file, file.size(), options); };
  const auto apply = [&](std::span<const std::byte> body) {
    options.check_deadline();
    replay_changes(*read.index, body);
  };
  return log && log->replay(read.trailer, checksum, apply) ? std::move(log) : std::nullopt;
}

IndexFile read_from_start(const Descriptor& file, const std::shared_ptr<Backend>& backend, Holds holds,
                          const Origin& origin, const CallOptions& options) {
  Input input = Input::of_file(file, options);
  return read_index_file(file, input, backend, holds, origin, /*alone=*/true);
}

/// Holds off durable openers of the file at `path`, if it can be read.
Descriptor lock_for_save(const Path& path) {
  Path name = path;
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC), std::move(name));
  if (file) lock_or_refuse(file, LOCK_SH);
  return file;
}

/// The id of the log that a crash has left beside a file, or 0.
uint64_t id_of_log(const Path& path) {
  try {
    const std::optional<LogFile> log = log_in(Descriptor::if_exists(log_path_of(path), O_RDONLY | O_NONBLOCK));
    return log ? log->id() : 0;
  } catch (const Error&) {  // It is not a log, and not for a save to remove.
    return 0;
  }
}

/// What a description fixes and a file keeps, from the outside in.
std::string shape_of(const Engine& engine) {
  std::string shape;
  for (const Engine* layer = &engine; layer != nullptr; layer = layer->inner_engine()) {
    shape += join(typeid(*layer).name(), layer->dim(), ",", layer->code_bytes(), ",", layer->finds_ids(),
                  layer->ranks_by_cosine(), ",");
    if (const auto* ivf = dynamic_cast<const Ivf*>(layer)) shape += join(ivf->nlist());
    if (const auto* hnsw = dynamic_cast<const Hnsw*>(layer)) shape += join(hnsw->graph().degree());
  }
  return shape;
}

void require_alike(const Index& found, const OpenRequest& request) {
  require(request.dim == 0 || found.dim() == request.dim, "d is ", request.dim, ", but the vectors in ", request.path,
          " have ", found.dim(), " elements");
  if (!request.model) return;
  require(found.metric() == request.model->metric(), "metric is ", static_cast<int>(request.model->metric()), ", but ",
          request.path, " has the metric ", static_cast<int>(found.metric()));
  require(shape_of(found.engine()) == shape_of(request.model->engine()), request.path,
          " holds another kind of index than the description says; give none to open it as it is");
}

/// Faiss's format has no record for an OPQ that is yet to be trained: it comes back as a matrix that cannot be.
bool has_lost_its_training(const Engine& engine) {
  const auto* front = layer_of<PreTransform>(engine);
  if (front == nullptr) return false;
  const auto lost = [](const Transform& one) { return one.kind == Transform::Kind::linear && !one.trained(); };
  return std::ranges::any_of(front->transforms(), lost) || has_lost_its_training(*front->inner_engine());
}

std::shared_ptr<Index> made_durable(std::shared_ptr<Index> index, DurableFiles files, Holds holds) {
  std::vector<std::shared_ptr<Index>> quantizers;
  for (const Ivf* ivf = layer_of<Ivf>(*index); ivf != nullptr; ivf = layer_of<Ivf>(*ivf->quantizer())) {
    quantizers.push_back(ivf->quantizer());
  }
  index->attach(
      [&](VersionPtr version) { return std::make_unique<DurableJournal>(std::move(files), holds, std::move(version)); },
      quantizers);
  return index;
}

}  // namespace

void save_index(const Index& index, const std::string& path, Holds holds, const CallOptions& options) {
  const InUse mark = index.mark_in_use();
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  check_io(exists || errno == ENOENT, "could not open ", path, " for writing");
  const bool special = exists && !S_ISREG(old.st_mode);
  const Path target = special ? Path(path) : target_of(path);
  // A pipe or a device cannot be replaced, nor can an open file that has no name but its link under /proc.
  if (special || (exists && access(target.c_str(), F_OK) != 0)) {
    const File file(std::fopen(path.c_str(), "wbe"));
    check_io(file != nullptr, "could not open ", path, " for writing");
    return write_index_file(file.get(), *index.snapshot(), holds, options);
  }
  if (index.journal() != nullptr && journal_of(index).path() == target) {
    return journal_of(index).checkpoint(options, /*retake=*/true);
  }
  check_io(!exists || access(path.c_str(), W_OK) == 0, "could not open ", path, " for writing");
  const Descriptor before = lock_for_save(target);
  // The trailer overrules a log at once, so that a crash before its removal does no harm.
  const uint64_t log = id_of_log(target);
  Draft draft(target, exists ? std::optional(old) : std::nullopt, LOCK_SH);
  write_index_file(draft.file(), *index.snapshot(), holds, {log, log != 0 ? LogPosition::kPastAll : 0}, options);
  draft.flush();
  const Descriptor meanwhile = lock_for_save(target);
  const Path log_path = log_path_of(target);
  const Descriptor saved = draft.commit();
  flush_folder_of(target);
  if (log != 0) unlink(log_path.c_str());
}

std::shared_ptr<Index> load_index(const std::string& path, const std::shared_ptr<Backend>& backend, Holds holds,
                                  const CallOptions& options, const LoadFlags& flags) {
  struct stat facts {};
  check_io(stat(path.c_str(), &facts) == 0, "could not open ", path, " for reading");
  if (!S_ISREG(facts.st_mode)) {
    const File stream(std::fopen(path.c_str(), "rbe"));
    check_io(stream != nullptr, "could not open ", path, " for reading");
    return read_index_file(stream.get(), backend, holds, options);
  }
  // A writer replaces the file before the log. So a log that was in place all the while goes with the file.
  for (const Path log_path = log_path_of(target_of(path));; options.check_deadline()) {
    std::optional<LogFile> log = log_in(Descriptor::if_exists(log_path, O_RDONLY | O_NONBLOCK));
    const Descriptor file = Descriptor::if_exists(path, O_RDONLY);
    check_io(static_cast<bool>(file), "could not open ", path, " for reading");
    if (log && !log->file().is_at(log_path)) continue;
    Origin origin{path, flags.lists_beside, nullptr, flags.read_only};
    if ((flags.map_rerank || (flags.map && backend->device() == Backend::kCpu)) && (!log || log->is_empty())) {
      origin.maps_rerank = flags.map_rerank;
      origin.has_trailer = Trailer::at_end_of(file).has_value();
      origin.mapping = std::make_shared<const Mapping>(file);
      return map_index_file(backend, holds, origin);
    }
    const IndexFile read = read_from_start(file, backend, holds, origin, options);
    replay(std::move(log), file, read, options);
    return read.index;
  }
}

std::shared_ptr<Index> load_index(std::FILE* stream, const std::shared_ptr<Backend>& backend, Holds holds) {
  Input input = Input::of_stream(stream, {});
  if (!input.is_sized() || ftello(stream) != 0) return read_index(input, backend, holds);
  Path name = join("/proc/self/fd/", fileno(stream));
  std::error_code no_name;
  name = std::filesystem::read_symlink(name, no_name);
  const Descriptor file(fcntl(fileno(stream), F_DUPFD_CLOEXEC, 0), std::move(name));
  check_io(static_cast<bool>(file), "could not examine the stream");
  std::optional<LogFile> log;
  if (!no_name) log = log_in(Descriptor::if_exists(log_path_of(file.name()), O_RDONLY | O_NONBLOCK));
  const bool current = log && file.is_at(file.name());
  const IndexFile read = read_index_file(file, input, backend, holds, {file.name(), false, nullptr}, /*alone=*/false);
  if (current) {
    replay(std::move(log), file, read, {});
  } else if (!no_name && file.facts().st_nlink == 0) {
    // Most often a checkpoint has replaced it, and then its log is gone.
    const std::string_view link = file.name().native();
    const Path former = link.substr(0, link.rfind(" (deleted)"));
    if (access(log_path_of(former).c_str(), F_OK) == 0) {
      fail(Status::busy, former.native(),
           " was replaced after the stream was opened; open it again, or load it by name");
    }
  }
  return read.index;
}

std::shared_ptr<Index> open_durable(const OpenRequest& request) {
  const Path path = target_of(request.path);
  Descriptor file;
  do {
    file = Descriptor::if_exists(path, O_RDWR | O_NONBLOCK);
    if (file) lock_or_refuse(file, LOCK_EX);
  } while (file && !file.is_at(path));  // Its last holder has replaced it.
  if (!file && !request.model)
    fail(Status::io, "could not open ", request.path, ": it does not exist, and no description is given");
  require(!file || S_ISREG(file.facts().st_mode), request.path, " is not a regular file");

  Descriptor log_file = Descriptor::if_exists(log_path_of(path), O_RDWR | O_NONBLOCK);
  if (log_file) lock_or_refuse(log_file, LOCK_EX);
  std::optional<LogFile> log = log_in(std::move(log_file));
  Draft::sweep(path);
  Draft::sweep(log_path_of(path));
  if (!file) {
    if (log) log->require_empty("missing");
    return made_durable(request.model,
                        DurableFiles::create(path, *request.model->snapshot(), request.holds, request.options),
                        request.holds);
  }
  IndexFile read = read_from_start(file, request.backend, request.holds, {path, false, nullptr}, request.options);
  require_alike(*read.index, request);
  if (request.check) request.check(read.index);
  log = replay(std::move(log), file, read, request.options);
  if (request.model && has_lost_its_training(read.index->engine())) {
    apply_settings(request.model->engine(), settings_of(read.index->engine()));
    read.index = request.model;
  }
  return made_durable(read.index, DurableFiles(std::move(file), read.trailer, std::move(log)), request.holds);
}

DurableJournal& journal_of(const Index& index) {
  Journal* journal = index.journal();
  require(journal != nullptr, "index is not durable, or is closed");
  return static_cast<DurableJournal&>(*journal);
}

}  // namespace nearside
