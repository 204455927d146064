package nearside

// #include "bridge.h"
import "C"

// Description returns the description that makes an empty index like this one, also if this came from a file.
func (x *Index) Description() (string, error) {
	text := make([]C.char, C.NEARSIDE_DESCRIPTION_BYTES)
	err := x.life.call(func() C.outcome { return C.go_describe(x.handle, &text[0], C.size_t(len(text))) })
	return C.GoString(&text[0]), err
}

// Parameter returns a setting that SetParameter takes, or "nlist". One that the index lacks gives ErrUnsupported.
func (x *Index) Parameter(name string) (float64, error) {
	text, err := cString("name", name)
	if err != nil {
		return 0, err
	}
	var value C.double
	err = x.life.call(func() C.outcome { return C.go_setting(x.handle, text, &value) })
	return float64(value), err
}

// Contains reports whether a vector has the id.
func (x *Index) Contains(id int64) (bool, error) {
	var found C.uint8_t
	err := x.life.call(func() C.outcome { return C.go_contains(x.handle, C.idx_t(id), &found) })
	return found != 0, err
}

// IDs returns the id of each vector, in the order of storing.
func (x *Index) IDs() ([]int64, error) {
	for count := C.idx_t(x.Len()); ; {
		ids := make([]int64, count)
		err := x.life.call(func() C.outcome { return C.go_ids(x.handle, count, (*C.idx_t)(start(ids)), &count) })
		if err != nil {
			return nil, err
		}
		if int(count) <= len(ids) { // Otherwise an add came in between.
			return ids[:count], nil
		}
	}
}

// Merge adds the vectors of other, which stays as it is, with their ids if the index takes ids. The two must have the
// same description and training, so no vector is coded twice.
func (x *Index) Merge(other *Index) error {
	if other == nil {
		return invalid("other is nil")
	}
	return other.life.during(func() error {
		return x.life.call(func() C.outcome { return C.go_merge(x.handle, other.handle) })
	})
}

// Shards returns a copy of the index that has a part of the vectors in each place, and acts as one index.
func (x *Index) Shards(places ...Placement) (*Index, error) {
	return x.distribute(C.NEARSIDE_SHARDS, places, nil, nil)
}

// Replicas returns a copy of the index that has all the vectors in each place, and shares searches among them.
func (x *Index) Replicas(places ...Placement) (*Index, error) {
	return x.distribute(C.NEARSIDE_REPLICAS, places, nil, nil)
}

// distribute takes one place at each level of its recursion, which keeps that place's resources open.
func (x *Index) distribute(layout C.int, places []Placement, devices []C.int,
	providers []*C.FaissStandardGpuResources) (group *Index, err error) {
	if len(places) > 0 {
		err = places[0].use(func(device C.int, resources *C.FaissStandardGpuResources) (err error) {
			group, err = x.distribute(layout, places[1:], append(devices, device), append(providers, resources))
			return err
		})
		return group, err
	}
	return makeIndex(Placement{}, func(out **C.FaissIndex, _ C.int, _ *C.FaissStandardGpuResources) error {
		return x.life.call(func() C.outcome {
			return C.go_distribute(out, x.handle, layout, C.size_t(len(devices)), (*C.int)(start(devices)),
				(**C.FaissStandardGpuResources)(start(providers)))
		})
	})
}
