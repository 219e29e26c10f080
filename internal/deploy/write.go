package deploy

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
)

// Changed reports whether the file is out of date.
func (c *Change) Changed() bool { return c.after != c.source.content }

// Write replaces the files that changed. It first checks that all can be, and on a failure puts back those it wrote.
func (p *Plan) Write() error {
	changes := slices.DeleteFunc(slices.Clone(p.Changes), func(c *Change) bool { return !c.Changed() })
	for _, c := range changes {
		if err := c.checkWritable(); err != nil {
			return finding.WithHint(err, "no file was changed")
		}
	}
	for i, c := range changes {
		if err := c.write(); err != nil {
			for _, written := range changes[:i] {
				err = errors.Join(err, written.undo())
			}
			return err
		}
	}
	return nil
}

func (c *Change) checkWritable() error {
	if c.source.absent {
		return textfile.CheckWritable(c.Path)
	}
	if info, err := os.Stat(c.Path); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, so it cannot be replaced", c.Path)
	}
	if err := textfile.CheckUnchanged(c.Path, c.source.data); err != nil {
		return fmt.Errorf("%s %w", c.Path, err)
	}
	return textfile.CheckWritable(c.Path)
}

func (c *Change) write() error {
	if c.source.absent {
		return textfile.Write(c.Path, []byte(c.after), textfile.Public)
	}
	return textfile.Replace(c.Path, c.source.data, c.source.form.Bytes(c.after))
}

func (c *Change) undo() error {
	if c.source.absent {
		return os.Remove(c.Path)
	}
	return textfile.Replace(c.Path, c.source.form.Bytes(c.after), c.source.data)
}
