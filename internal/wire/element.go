package wire

// MaxVector is the longest payload of a Vector.
const MaxVector = CopyLimit

// Element is the type of a Vector's numbers.
type Element uint8

// The types.
const (
	Int32 Element = iota + 1
	Uint32
	Float32
	Int64
	Uint64
	Float64
)

// Size returns the bytes of one element.
func (e Element) Size() int {
	if e <= Float32 {
		return 4
	}
	return 8
}

// The operations of atomics, which package rma names for programs.
const (
	Add = iota + 1
	And
	Or
	Xor
	Min
	Max
	SignedMin
	SignedMax
	Swap
	CompareAndSwap
	Multiply // needs FeatureVectors
)

// Takes reports whether a Vector of such elements has an operation.
func (e Element) Takes(operation uint8) bool {
	switch operation {
	case Add, Multiply, Min, Max, Swap:
		return true
	case And, Or, Xor, SignedMin, SignedMax:
		return e != Float32 && e != Float64
	}
	return false
}

func (h *Header) checkVector() error {
	element := Element(h.Value)
	switch {
	case h.Value < uint64(Int32) || h.Value > uint64(Float64):
		return Violation("vector of type %d", h.Value)
	case len(h.IOVs) != 1 || h.IOVs[0].Len != uint64(h.Payload):
		return Violation("vector of %d bytes, without one range of that length", h.Payload)
	case h.Payload == 0 || h.Payload > MaxVector || h.Payload%element.Size() != 0:
		return Violation("vector of %d bytes, want a multiple of %d up to %d", h.Payload, element.Size(), MaxVector)
	}
	return nil
}
