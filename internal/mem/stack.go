package mem

// frameBytes is about what a lone send needs.
const frameBytes = 576

// neverTrue keeps the compiler from dropping GrowStack's frame.
var neverTrue bool

// GrowStack makes room for a deep call. A goroutine that was started for one reply
// may outgrow its first stack on the way to the kernel, and moving the stack costs
// more for each frame that is on it by then.
//
//go:noinline
func GrowStack() {
	if neverTrue {
		var frame [frameBytes]byte
		use(frame[:])
	}
}

//go:noinline
func use([]byte) {}
