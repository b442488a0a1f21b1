package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ringfab/ringfab/mr"
	"github.com/ringfab/ringfab/op"
	"github.com/ringfab/ringfab/rma"
)

// corpusName is the copy of the corpus in the run's directory.
const corpusName = "corpus"

// openCorpus opens it twice: the second time with O_DIRECT, if the file system has that.
func (w *worker) openCorpus() error {
	for _, direct := range []int{0, syscall.O_DIRECT} {
		file, err := os.OpenFile(filepath.Join(w.Dir, corpusName), os.O_RDONLY|direct, 0)
		if err == nil {
			w.corpusFiles = append(w.corpusFiles, file)
		} else if direct == 0 || !errors.Is(err, syscall.EINVAL) {
			return err
		}
	}
	return nil
}

func (w *worker) corpusRange(offset, n int) mr.FileRange {
	return mr.FileRange{File: pick(w.corpusFiles...), Offset: int64(offset), Len: int64(n)}
}

// scratchFile has no name, so a kill leaves nothing on the disk.
func (w *worker) scratchFile() (*os.File, error) {
	file, err := os.CreateTemp(w.Dir, "scratch")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(file.Name()), file.Truncate(maxPayload)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// randomLevel is seldom Durable, or the disk would set the pace.
func randomLevel() op.Level {
	if rand.IntN(8) == 0 {
		return op.Durable
	}
	return op.Delivered
}

// writeAndReadFile has a file at the peer, and memory here.
func (s *session) writeAndReadFile(ctx context.Context) error {
	payload, _ := randomPayload()
	got, level := s.buf[:len(payload)], randomLevel()
	if s.stock {
		level = op.Delivered
	}
	if err := s.WriteMsg(ctx, rma.Write{Bufs: [][]byte{payload}, Remotes: []mr.Remote{s.file}, Level: level}); err != nil {
		return err
	}
	if err := s.Read(ctx, got, s.file); err != nil {
		return err
	}
	return s.verify("a read of a file", got, payload, filed)
}

// uploadAndDownload has files here, and either at the peer.
func (s *session) uploadAndDownload(ctx context.Context) error {
	payload, offset := randomPayload()
	got, remotes := s.buf[:len(payload)], []mr.Remote{pick(s.room, s.file)}
	if err := s.WriteMsg(ctx, rma.Write{File: s.corpusRange(offset, len(payload)), Remotes: remotes}); err != nil {
		return err
	}
	if err := s.ReadMsg(ctx, rma.Read{File: mr.FileRange{File: s.scratch, Len: int64(len(got))}, Remotes: remotes, Level: randomLevel()}); err != nil {
		return err
	}
	if _, err := s.scratch.ReadAt(got, 0); err != nil {
		return err
	}
	return s.verify("a download", got, payload, filed)
}
