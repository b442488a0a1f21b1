package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ringfab/ringfab/bench/internal/disk"
	"github.com/ringfab/ringfab/bench/internal/parse"
	"github.com/ringfab/ringfab/bench/internal/plan"
)

// fileFlags say which file a run has. The path goes only to the local server, on its command line.
type fileFlags struct {
	path       string
	serversOwn bool
}

func (f *fileFlags) add(cmd *cobra.Command, p *plan.Plan) {
	flags := cmd.Flags()
	flags.StringVar(&f.path, "file", "", "read or write the file or block device at `PATH`; a write test DESTROYS its contents"+createdNote())
	flags.BoolVar(&f.serversOwn, "server-file", false, "read or write the --file of a remote server; a write test DESTROYS its contents")
	flags.BoolVar(&p.Direct, "direct", false, "open the file with O_DIRECT")
	flags.BoolVar(&p.Cold, "cold", false, "drop the file from the page cache, and read it at most once")
	flags.BoolVar(&p.Blocking, "blocking", false, "access the file by blocking calls, with a goroutine for each place in the window")
}

func createdNote() string {
	return fmt.Sprintf(" (created with %s if missing)", parse.FormatSize(disk.CreatedSize))
}

// checkServer reports flags that are for the other kind of server.
func (f *fileFlags) checkServer(cmd *cobra.Command, p plan.Plan, isRemote bool) error {
	switch {
	case isRemote && cmd.Flags().Changed("file"):
		return fmt.Errorf("--file %q: a client cannot name a server's file; give --file to ringbench serve, and --server-file here", f.path)
	case isRemote && !f.serversOwn && p.NeedsFile() != "":
		return fmt.Errorf("%s needs --server-file", p.NeedsFile())
	case !isRemote && f.serversOwn:
		return errors.New("--server-file needs the address of a server; a local run takes --file PATH")
	}
	return nil
}

// apply puts the file into the plan.
func (f *fileFlags) apply(cmd *cobra.Command, p *plan.Plan) error {
	hasPath := cmd.Flags().Changed("file")
	if hasPath && f.path == "" {
		return errors.New(`--file "" is not a path`)
	}
	p.File = hasPath || f.serversOwn
	if !cmd.Flags().Changed("level") {
		p.Level = "" // a write to a file has a default of its own
	}
	return nil
}

// prepareFile readies a server's file, if it has one.
func prepareFile(cmd *cobra.Command, path string) error {
	if !cmd.Flags().Changed("file") {
		return nil
	}
	if err := disk.Prepare(path, disk.CreatedSize); err != nil {
		return fmt.Errorf("--file %q: %w", path, err)
	}
	return nil
}
