package netload

import (
	"encoding/binary"
	"fmt"

	"github.com/ringfab/ringfab/bench/internal/disk"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// fileClient reads or writes the server's file over one connection.
type fileClient struct {
	*conn
	walk     *disk.Walk
	verb     uint32
	verifies bool
	offsets  []int64 // by slot
	payload  []byte
	request  [fileRequestSize]byte
}

func newFileClient(c *conn, p plan.Plan, walk *disk.Walk) *fileClient {
	f := &fileClient{
		conn: c, walk: walk, verb: fileRead, verifies: p.Verify && p.OnFile(),
		offsets: make([]int64, fileWindow(p)), payload: pageAligned(int(p.AccessSize())),
	}
	walk.Contents.Fill(f.payload, 0) // a disk may skip zeros
	if p.WritesFile() {
		f.verb = fileWrite
	}
	return f
}

// stream keeps the window full for as long as claim allows, and calls done after each access.
func (f *fileClient) stream(claim func() bool, done func()) error {
	inFlight := 0
	for ; inFlight < len(f.offsets) && claim(); inFlight++ {
		if err := f.start(uint32(inFlight)); err != nil {
			return err
		}
	}
	for inFlight > 0 {
		slot, err := f.await()
		if err != nil {
			return err
		}
		if done(); !claim() {
			inFlight--
		} else if err := f.start(slot); err != nil {
			return err
		}
	}
	return fence(f.conn)
}

// roundTrip makes one access.
func (f *fileClient) roundTrip() error {
	err := f.start(0)
	if err == nil {
		_, err = f.await()
	}
	return err
}

func (f *fileClient) start(slot uint32) error {
	f.offsets[slot] = f.walk.Next()
	if err := f.ask(slot, f.verb); err != nil || f.verb == fileRead {
		return err
	}
	if !f.verifies {
		return f.out.write(f.payload)
	}
	f.walk.Contents.Fill(f.payload, f.offsets[slot])
	if err := f.out.write(f.payload); err != nil {
		return err
	}
	return f.out.flush() // the next access changes the payload
}

func (f *fileClient) ask(slot, verb uint32) error {
	putHeader(f.request[:], slot, verb)
	binary.BigEndian.PutUint64(f.request[headerSize:], uint64(f.offsets[slot]))
	return f.out.write(f.request[:])
}

// await returns the slot of the next access to finish. A verified write is read back first.
func (f *fileClient) await() (slot uint32, err error) {
	for {
		slot, verb, err := f.readAnswer()
		switch {
		case err != nil || !f.verifies:
			return slot, err
		case verb == fileRead:
			return slot, f.walk.Contents.Check(f.payload, f.offsets[slot])
		}
		if err := f.ask(slot, fileRead); err != nil {
			return slot, err
		}
	}
}

func (f *fileClient) readAnswer() (slot, verb uint32, err error) {
	expected := 0
	if f.verb == fileRead {
		expected = len(f.payload)
	}
	if err := f.flushBefore(expected); err != nil {
		return 0, 0, err
	}
	switch slot, verb, err = f.readHeader(); {
	case err == nil && slot >= uint32(len(f.offsets)):
		err = fmt.Errorf("a reply for slot %d of %d", slot, len(f.offsets))
	case err == nil && verb == fileRead:
		err = f.readFull(f.payload)
	}
	return slot, verb, err
}
