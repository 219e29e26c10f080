package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kvtune/kvtune/internal/textfile"
)

// Paths gives the path of each file under dir.
func (j *Job) Paths(dir string) []string {
	paths := make([]string, len(j.Files))
	for i, file := range j.Files {
		paths[i] = filepath.Join(dir, file.Name)
	}
	return paths
}

// CheckAbsent fails if dir already holds one of the files.
func (j *Job) CheckAbsent(dir string) error {
	for _, path := range j.Paths(dir) {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s: %w", path, fs.ErrExist)
		}
	}
	return nil
}

// Write saves the files under dir, once check has passed every path. The task or Job comes last, so that a job that exists is whole.
func (j *Job) Write(dir string, check func(path string) error) error {
	paths := j.Paths(dir)
	for _, path := range paths {
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o777), check(path)); err != nil {
			return err
		}
	}
	for i, file := range slices.Backward(j.Files) {
		mode := textfile.Public
		if file.Secret {
			mode = textfile.Private
			// A file that is replaced would keep its mode.
			if err := os.Chmod(paths[i], mode); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if err := textfile.Write(paths[i], file.Data, mode); err != nil {
			return err
		}
	}
	return nil
}

// NextSteps gives the shell lines that run the job from dir and read its result.
func (j *Job) NextSteps(dir string) []string { return j.steps(j.Paths(dir)) }

const readResult = "kvtune env --from fleet.log"
