package deploy

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A source is a file as it was read.
type source struct {
	realPath string // the absolute path, through any links
	data     []byte
	content  string // data as UTF-8, without a byte order mark
	form     textfile.Form
	modified time.Time
	absent   bool // the file is yet to be made
}

func realPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func readSource(path string) (source, error) {
	data, err := textfile.ReadBytes(path, yamldoc.MaxSize)
	if err != nil {
		return source{}, err
	}
	s := source{realPath: realPath(path), data: data}
	if info, err := os.Stat(path); err == nil {
		s.modified = info.ModTime()
	}
	if s.content, s.form = textfile.Open(data); !bytes.Equal(s.form.Bytes(s.content), data) {
		return source{}, finding.WithHint(fmt.Errorf("%s is not valid UTF-16", path), "save the file as UTF-8")
	}
	return s, nil
}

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
