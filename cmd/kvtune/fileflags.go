package main

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/deploy"
)

// fileFlags are flags that take several files. Each may be repeated, or be followed by more files, so that
// --config *.yaml works: the shell expands that to one value and many plain arguments.
type fileFlags struct {
	named []namedFile // in the order of the command line
}

// A namedFile is one use of such a flag.
type namedFile struct {
	list       *[]string
	path       string
	argsBefore int // how many plain arguments came before it
}

func (f *fileFlags) add(flags *pflag.FlagSet, list *[]string, name, usage string) {
	flags.Var(filesFlag{f, flags, list}, name, usage)
}

type filesFlag struct {
	owner *fileFlags
	flags *pflag.FlagSet
	list  *[]string
}

func (filesFlag) Type() string   { return "file" }
func (filesFlag) String() string { return "" }

func (f filesFlag) Set(path string) error {
	if path == "" {
		return errors.New("want the name of a file")
	}
	f.owner.named = append(f.owner.named, namedFile{f.list, path, f.flags.NArg()})
	return nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// assign gives each flag the files that follow it, and returns the other arguments.
func (f *fileFlags) assign(args []string) (others []string) {
	next := 0
	take := func(upTo int, list *[]string) {
		for ; next < upTo; next++ {
			// A folder may have a host's name, and counts only if it is written as a path.
			if arg := args[next]; list != nil && (isFile(arg) || strings.ContainsRune(arg, '/') || arg == deploy.Stdin) {
				*list = append(*list, arg)
			} else {
				others = append(others, arg)
			}
		}
	}
	var list *[]string
	for _, file := range f.named {
		take(file.argsBefore, list)
		list = file.list
		*list = append(*list, file.path)
	}
	take(len(args), list)
	return others
}
