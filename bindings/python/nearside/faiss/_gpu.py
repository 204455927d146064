"""Resources, cloners and the classes of GPU indexes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _abi, _checks, _native
from .._errors import InvalidArgumentError, NoDeviceError
from .._memory import CPU
from .._resources import Resources
from . import _binary
from ._binary import IndexBinary, IndexBinaryFlat
from ._constants import INDICES_64_BIT, INDICES_IVF
from ._flat import IndexFlat, IndexFlatIP, IndexFlatL2
from ._index import FREE, Index, wrap
from ._ivf import IndexIVF, IndexIVFFlat, IndexIVFPQ, IndexIVFScalarQuantizer
from ._object import Fixed, Object, Settings, lacking, positive, public


def get_num_gpus() -> int:
    return _native.device_count()


@public
def gpu_sync_all_devices() -> None:
    _abi.call("faiss_gpu_sync_all_devices")


class StandardGpuResources(Object):
    def __init__(self) -> None:
        self._resources = Resources()

    def _call(self, name: str, *arguments: int) -> None:
        _abi.call(f"faiss_StandardGpuResources_{name}", self._resources._handle, *arguments)

    def setTempMemory(self, size: int) -> None:
        self._call("setTempMemory", _checks.integer(size, "size"))

    def noTempMemory(self) -> None:
        self._call("noTempMemory")

    def setPinnedMemory(self, size: int) -> None:
        self._call("setPinnedMemory", _checks.integer(size, "size"))

    def setDefaultNullStreamAllDevices(self) -> None:
        self._call("setDefaultNullStreamAllDevices")

    def syncDefaultStream(self, device: int) -> None:
        self._resources.synchronize(device)

    def syncDefaultStreamCurrentDevice(self) -> None:
        gpu_sync_all_devices()


class GpuClonerOptions(Settings):
    useFloat16: bool = False
    reserveVecs: int = 0
    verbose: bool = False
    indicesOptions: int = INDICES_64_BIT
    useFloat16CoarseQuantizer: bool = False
    usePrecomputed: bool = False
    storeTransposed: bool = False
    use_cuvs = Fixed(False)
    allowCpuCoarseQuantizer: bool = False


class GpuMultipleClonerOptions(GpuClonerOptions):
    shard: bool = False
    shard_type = Fixed(1)
    common_ivf_quantizer = Fixed(False)


def _copy(
    index: Index, resources: Sequence[StandardGpuResources], devices: Sequence[int], options: GpuClonerOptions | None
) -> _native.Handle:
    _checks.instance(index, Index, "index")
    owners = [_checks.instance(it, StandardGpuResources, "a resources object")._resources._handle for it in resources]
    providers = np.array([owner.address for owner in owners], np.uintp)
    numbers = np.array([_checks.gpu(device) for device in devices], np.int32)
    native = _abi.make("faiss_GpuMultipleClonerOptions_new", "faiss_GpuMultipleClonerOptions_free")
    if options is not None:
        if _checks.instance(options, GpuClonerOptions, "options").indicesOptions == INDICES_IVF:
            lacking("INDICES_IVF, whose results are places in lists instead of ids")
        _abi.run("faiss_GpuClonerOptions_set_useFloat16", native, bool(options.useFloat16))
        _abi.run("faiss_GpuClonerOptions_set_reserveVecs", native, _checks.integer(options.reserveVecs, "reserveVecs"))
        _abi.run("faiss_GpuMultipleClonerOptions_set_shard", native, bool(getattr(options, "shard", False)))
        if options.verbose:
            print(f"copying {index.ntotal} vectors to the GPUs {numbers.tolist()}", flush=True)
    arguments = providers, len(providers), numbers, len(numbers), index._handle, native
    return _abi.take("faiss_index_cpu_to_gpu_multiple_with_options", FREE, *arguments)


@public
def index_cpu_to_gpu(
    provider: StandardGpuResources, device: int, index: Index, options: GpuClonerOptions | None = None
) -> Any:
    return index_cpu_to_gpu_multiple_py([provider], index, options, [device])


@public
def index_cpu_to_gpu_multiple_py(
    resources: Sequence[StandardGpuResources],
    index: Index | IndexBinary,
    co: GpuClonerOptions | None = None,
    gpus: Sequence[int] | None = None,
) -> Any:
    """Replicas, or with `co.shard` shards. For one GPU it gives a plain index."""
    devices = range(len(resources)) if gpus is None else gpus
    if not isinstance(index, IndexBinary):
        return wrap(_copy(index, resources, devices, co), as_gpu=True)._copied_from(index)
    if len(devices) != 1 or len(resources) != 1:
        lacking("a binary index on several GPUs")
    return index_binary_cpu_to_gpu(resources[0], devices[0], index)


@public
def index_cpu_to_gpus_list(
    index: Index | IndexBinary, co: GpuClonerOptions | None = None, gpus: Sequence[int] | None = None, ngpu: int = -1
) -> Any:
    if gpus is None:
        gpus = range(get_num_gpus() if ngpu == -1 else positive(ngpu, "ngpu"))
    if len(gpus) == 0:
        raise NoDeviceError("there is no GPU to copy the index to")
    return index_cpu_to_gpu_multiple_py([StandardGpuResources() for _ in gpus], index, co, gpus)


def index_cpu_to_all_gpus(index: Index | IndexBinary, co: GpuClonerOptions | None = None, ngpu: int = -1) -> Any:
    return index_cpu_to_gpus_list(index, co, None, ngpu)


@public
def index_gpu_to_cpu(gpu_index: Index) -> Any:
    source = _checks.instance(gpu_index, Index, "gpu_index")
    return wrap(_abi.take("faiss_index_gpu_to_cpu", FREE, source._handle))._copied_from(source)


def _copy_binary(index: IndexBinary, device: int, provider: StandardGpuResources | None) -> _native.Handle:
    owner = (
        None if provider is None else _checks.instance(provider, StandardGpuResources, "provider")._resources._handle
    )
    source = _checks.instance(index, IndexBinary, "index")._handle
    return _abi.make("nearside_binary_index_copy", "faiss_IndexBinary_free", source, device, owner)


@public
def index_binary_cpu_to_gpu(provider: StandardGpuResources, device: int, index: IndexBinary) -> Any:
    return _binary.wrap(_copy_binary(index, _checks.gpu(device), provider))


@public
def index_binary_gpu_to_cpu(gpu_index: IndexBinary) -> Any:
    return _binary.wrap(_copy_binary(gpu_index, CPU, None))


class GpuIndexConfig(Settings):
    device: int = 0
    use_cuvs = Fixed(False)


class GpuIndexFlatConfig(GpuIndexConfig):
    useFloat16: bool = False
    storeTransposed: bool = False


class GpuIndexIVFConfig(GpuIndexConfig):
    indicesOptions: int = INDICES_64_BIT


class GpuIndexIVFFlatConfig(GpuIndexIVFConfig):
    interleavedLayout: bool = True


class GpuIndexIVFScalarQuantizerConfig(GpuIndexIVFConfig):
    interleavedLayout: bool = True


class GpuIndexIVFPQConfig(GpuIndexIVFConfig):
    useFloat16LookupTables: bool = False
    usePrecomputedTables: bool = False


class GpuIndex(Index):
    """A GPU index has all that its CPU class has. A constructor takes resources, then a shape or an index to copy."""

    def _place(self, provider: StandardGpuResources, index: Index, config: GpuIndexConfig | None) -> None:
        if not any(isinstance(index, it) and isinstance(self, it) for it in _KINDS):
            raise InvalidArgumentError(f"a {type(self).__name__} cannot be a copy of an {type(index).__name__}")
        config = GpuIndexConfig() if config is None else _checks.instance(config, GpuIndexConfig, "config")
        options = GpuClonerOptions(
            **{name: getattr(config, name) for name in ("useFloat16", "indicesOptions") if hasattr(config, name)}
        )
        self._own(_copy(index, [provider], [config.device], options))._copied_from(index)

    def _build(self, provider: StandardGpuResources, arguments: tuple[Any, ...], make: Any, config: Any) -> None:
        """The config may come last among `arguments`, and a quantizer first."""
        if arguments and isinstance(arguments[-1], GpuIndexConfig):
            *rest, config = arguments
            arguments = tuple(rest)
        is_copy = len(arguments) == 1 and isinstance(arguments[0], Index)
        self._place(provider, arguments[0] if is_copy else make(*arguments), config)

    def getDevice(self) -> int:
        return self._core._device

    def reserveMemory(self, numVecs: int) -> None:
        self._core.reserve(numVecs)


_KINDS = IndexFlat, IndexIVFFlat, IndexIVFScalarQuantizer, IndexIVFPQ


class GpuIndexFlat(GpuIndex, IndexFlat):
    def __init__(self, provider: StandardGpuResources, *shape: Any, config: GpuIndexFlatConfig | None = None) -> None:
        kind = next(it for it in (IndexFlatL2, IndexFlatIP, IndexFlat) if isinstance(self, it))
        self._build(provider, shape, kind, config)

    def getNumVecs(self) -> int:
        return self.ntotal


class GpuIndexFlatL2(GpuIndexFlat, IndexFlatL2):
    pass


class GpuIndexFlatIP(GpuIndexFlat, IndexFlatIP):
    pass


class GpuIndexIVF(GpuIndex, IndexIVF):
    def __init__(self, provider: StandardGpuResources, *shape: Any, config: GpuIndexIVFConfig | None = None) -> None:
        self._build(provider, shape, self._on_cpu, config)

    def _on_cpu(self, *shape: Any) -> Index:
        kind: Any = next(it for it in _KINDS if isinstance(self, it))
        if shape and isinstance(shape[0], Index):
            return kind(index_gpu_to_cpu(shape[0]), *shape[1:])  # type: ignore[no-any-return]
        # The metric follows d, nlist and the arguments of the code.
        metric = shape[{IndexIVFFlat: 2, IndexIVFScalarQuantizer: 3, IndexIVFPQ: 4}[kind] :][:1]
        return kind(IndexFlat(shape[0], *metric), *shape)  # type: ignore[no-any-return]

    def getNumLists(self) -> int:
        return self.nlist


class GpuIndexIVFFlat(GpuIndexIVF, IndexIVFFlat):
    pass


class GpuIndexIVFScalarQuantizer(GpuIndexIVF, IndexIVFScalarQuantizer):
    pass


class GpuIndexIVFPQ(GpuIndexIVF, IndexIVFPQ):
    def setPrecomputedCodes(self, enable: bool) -> None:
        self.use_precomputed_table = int(enable)


class GpuIndexBinaryFlat(IndexBinaryFlat):
    def __init__(
        self, provider: StandardGpuResources, dims: int | IndexBinaryFlat, config: GpuIndexConfig | None = None
    ) -> None:
        source = dims if isinstance(dims, IndexBinaryFlat) else IndexBinaryFlat(dims)
        self._own(_copy_binary(source, 0 if config is None else _checks.gpu(config.device), provider))
