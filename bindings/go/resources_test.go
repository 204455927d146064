package nearside_test

import (
	"runtime"
	"testing"

	"nearside"
	. "nearside/internal/sample"
)

func memoryOf(t *testing.T, resources *nearside.Resources, device nearside.Device) nearside.MemoryStatistics {
	if device == nearside.CPU {
		return statistics(t, resources).Host
	}
	return statistics(t, resources).Device
}

func TestAnAddPastTheBudgetLeavesTheIndexUsable(t *testing.T) {
	const budget = 16 << 20
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		resources := newResources(t)
		Equal(t, memoryOf(t, resources, device).BudgetBytes, nearside.Unlimited)
		OK(t, resources.SetBudget(nearside.HostMemory, budget))
		OK(t, resources.SetBudget(nearside.DeviceMemory, budget))
		index := lineIndex(t, 10, "Flat", nearside.Placement{Device: device, Resources: resources})
		fails(t, index.Add(ctx, make([]float32, budget/2), nil), nearside.ErrOverBudget, "")
		finds(t, index, 20, nil, 9, 8)
		Equal(t, memoryOf(t, resources, device).BudgetBytes, budget)
		Equal(t, statistics(t, resources).Queries, 1)
	})
}

func TestReserveTakesTheEstimateAndTrimGivesItBack(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		resources := newResources(t)
		index := newIndex(t, 4, "Flat", nearside.Placement{Device: device, Resources: resources})
		deviceBytes, hostBytes, err := index.Estimate(100_000)
		OK(t, err)
		OK(t, index.Reserve(100_000))
		held := statistics(t, resources)
		Equal(t, held.Device.Rows.LiveBytes+held.Device.IDs.LiveBytes, deviceBytes)
		Equal(t, held.Host.Rows.LiveBytes+held.Host.IDs.LiveBytes, hostBytes)
		OK(t, index.Trim())
		rows := memoryOf(t, resources, device).Rows
		if rows.PeakBytes < 100_000*4*4 || rows.LiveBytes >= rows.PeakBytes {
			t.Errorf("the rows have %+v; want a peak of all the vectors, and less now", rows)
		}
	})
}

func TestIndexStatisticsCountDeadRowsUntilATrim(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		index := lineIndex(t, 300, "Flat", on(device))
		OK(t, index.Upsert(ctx, at(1, 2), []int64{3, 4}))
		now, err := index.Statistics()
		OK(t, err)
		Equal(t, now, nearside.IndexStatistics{Rows: 300, DeadRows: 2, Segments: 3, Changes: 2})
		OK(t, index.Trim())
		now, err = index.Statistics()
		OK(t, err)
		Equal(t, now.DeadRows == 0 && now.Merges > 0 && now.MergedRows > 0, true)
	})
}

func TestAnIndexOutlivesItsResources(t *testing.T) {
	OnEachDevice(t, func(t *testing.T, device nearside.Device) {
		resources := newResources(t)
		OK(t, resources.SetScratchLimit(8<<20))
		OK(t, resources.SetStagingLimit(1<<20))
		place := nearside.Placement{Device: device, Resources: resources}
		index := lineIndex(t, 10, "Flat", place)
		OK(t, index.WarmUp(4, 2))
		OK(t, resources.Trim())
		OK(t, resources.Close())
		finds(t, index, 3, nil, 3)
		fails(t, second(index.Copy(place)), nearside.ErrClosed, "")
	})
}

func TestTheGarbageCollectorFreesAnIndexThatWasNotClosed(t *testing.T) {
	resources := newResources(t)
	index, err := nearside.NewIndex(4, "Flat", nearside.L2, nearside.Placement{Device: nearside.CPU, Resources: resources})
	OK(t, err)
	OK(t, index.Add(ctx, Line(10), nil))
	Equal(t, statistics(t, resources).Host.Rows.LiveBytes > 0, true)
	runtime.KeepAlive(index)
	Until(t, func() bool {
		runtime.GC()
		return statistics(t, resources).Host.Rows.LiveBytes == 0
	})
}
