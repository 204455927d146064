// Nearest stores four points under ids of our own, and prints the two nearest to a query. It uses a GPU if there is
// one. With Nearside installed, run it by "go run ." in this folder.
package main

import (
	"context"
	"fmt"
	"log"

	"nearside"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	index, err := nearside.NewIndex(2, "IDMap,Flat", nearside.L2, nearside.Placement{})
	if err != nil {
		return err
	}
	defer index.Close()

	points := []float32{0, 0, 3, 4, 6, 8, 1, 1}
	if err := index.Add(ctx, points, []int64{10, 20, 30, 40}); err != nil {
		return err
	}
	found, err := index.Search(ctx, []float32{3, 3}, 2, nil)
	if err != nil {
		return err
	}
	for i, id := range found.IDs {
		fmt.Printf("id %d at squared distance %g\n", id, found.Distances[i])
	}
	return nil
}
