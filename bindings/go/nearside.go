// Package nearside searches for similar vectors on NVIDIA GPUs, or on the CPU, through the Nearside C library.
//
// Any goroutine may call any function or method at any time. Small searches that overlap in time are merged by the
// library, so share one Index and call it directly. A failed call leaves its object as it was.
//
// Vectors lie one after another in a flat slice. No slice is kept after a call returns.
//
// A call with a context does not start if the context is done. When the context is cancelled or its deadline passes,
// the call gives up while it waits or between the steps of its work, and changes nothing. Only a removal that has
// started goes on to its end. A kernel that is under way on a device is not interrupted.
package nearside

// #cgo pkg-config: nearside
// #include "bridge.h"
import "C"

import (
	"strconv"
	"strings"
	"unsafe"
)

// Version returns the version of the C library, such as "0.1.0".
func Version() string { return C.GoString(C.nearside_version()) }

// A Device is "auto", "cpu", "gpu" or "gpu:N". The empty string means "auto", and "gpu" means "gpu:0".
type Device string

const (
	Auto Device = "auto" // GPU 0 if it is usable and the index can run there, and otherwise the CPU.
	CPU  Device = "cpu"
)

// GPU returns the device of GPU number n, from 0.
func GPU(n int) Device { return Device("gpu:" + strconv.Itoa(n)) }

func deviceOf(number C.int) Device {
	if number == C.NEARSIDE_DEVICE_CPU {
		return CPU
	}
	return GPU(int(number))
}

func (d Device) number() (C.int, error) {
	switch d {
	case "", Auto:
		return C.NEARSIDE_DEVICE_AUTO, nil
	case CPU:
		return C.NEARSIDE_DEVICE_CPU, nil
	case "gpu":
		return 0, nil
	}
	prefix, digits, _ := strings.Cut(string(d), ":")
	n, err := strconv.ParseUint(digits, 10, 31)
	if prefix != "gpu" || err != nil {
		return 0, invalid("device is %q; it must be auto, cpu, gpu or gpu:N", d)
	}
	return C.int(n), nil
}

// GPUCount returns the number of usable GPUs, which is 0 where there is no driver.
func GPUCount() (int, error) {
	var count C.int
	err := check(C.go_device_count(&count))
	return int(count), err
}

// GPUInfo describes a GPU.
type GPUInfo struct {
	Name            string
	Major, Minor    int // The compute capability.
	Multiprocessors int
	TotalBytes      uint64
}

// DescribeGPU describes GPU number n without setting it up. For one that is not there, the error says why.
func DescribeGPU(n int) (GPUInfo, error) {
	number, err := narrow("the GPU's number", n)
	if err != nil {
		return GPUInfo{}, err
	}
	facts := C.nearside_device_facts{size: C.sizeof_nearside_device_facts}
	if err := check(C.go_device_describe(number, &facts)); err != nil {
		return GPUInfo{}, err
	}
	return GPUInfo{
		Name:            C.GoString(&facts.name[0]),
		Major:           int(facts.major),
		Minor:           int(facts.minor),
		Multiprocessors: int(facts.multiprocessors),
		TotalBytes:      uint64(facts.total_bytes),
	}, nil
}

// A Placement says where an index goes. The zero value is Auto, with no budget.
type Placement struct {
	Device    Device
	Resources *Resources // With nil, the index gets resources of its own.
}

// use calls place with the arguments that the library takes for p.
func (p Placement) use(place func(device C.int, resources *C.FaissStandardGpuResources) error) error {
	device, err := p.Device.number()
	if err != nil {
		return err
	}
	if p.Resources == nil {
		return place(device, nil)
	}
	return p.Resources.life.during(func() error { return place(device, p.Resources.handle) })
}

func narrow(name string, value int) (C.int, error) {
	if int(C.int(value)) != value {
		return 0, invalid("%s is %d, which does not fit in 32 bits", name, value)
	}
	return C.int(value), nil
}

// cString returns text in Go's memory with a final NUL.
func cString(name, text string) (*C.char, error) {
	if strings.IndexByte(text, 0) >= 0 {
		return nil, invalid("%s is %q; it must not contain NUL", name, text)
	}
	return (*C.char)(start([]byte(text + "\x00"))), nil
}

// start returns the address of a slice's elements, or nil if it has none.
func start[T any](elements []T) unsafe.Pointer {
	if len(elements) == 0 {
		return nil
	}
	return unsafe.Pointer(&elements[0])
}

func bytesOf[T any](elements []T) *C.uint8_t { return (*C.uint8_t)(start(elements)) }
