package job_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ringfab/ringfab/fabric"
	"github.com/ringfab/ringfab/job"
	"github.com/ringfab/ringfab/mr"
)

// Each rank writes its number into the memory of the next. Under "mpiexec -n 4" there
// are four. With no launcher there is one, which is its own neighbour.
func Example() {
	ctx := context.Background()
	dom := must(fabric.Open(fabric.Config{}))
	defer dom.Close()
	j := must(job.Join(ctx, dom, job.Config{}))
	defer j.Close()

	inbox := make([]byte, 6)
	region := must(dom.Register(inbox, mr.RemoteWrite))
	keys := must(j.Exchange(ctx, must(region.Remote().MarshalBinary())))

	next := (j.Rank() + 1) % j.Size()
	var remote mr.Remote
	check(remote.UnmarshalBinary(keys[next]))
	check(j.RDM().Write(ctx, j.Peer(next), fmt.Appendf(nil, "%06d", j.Rank()), remote))
	check(j.Barrier(ctx)) // every write has landed
	check(region.Close())

	fmt.Printf("rank %d of %d got %s\n", j.Rank(), j.Size(), inbox)
	check(j.Shutdown(ctx))
	// Output: rank 0 of 1 got 000000
}

func must[T any](v T, err error) T { check(err); return v }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
