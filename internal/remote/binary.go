package remote

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

// largestBinary is many times the size of any build.
const largestBinary = 256 * unit.MiB

// A platform is a system and an architecture, in Go's names.
type platform struct{ os, arch string }

func (p platform) String() string { return p.os + "/" + p.arch }

// platformOf reads the words of uname -sm.
func platformOf(system, machine string) platform {
	goNames := map[string]string{"x86_64": "amd64", "aarch64": "arm64", "i686": "386", "armv7l": "arm", "loongarch64": "loong64"}
	return platform{cmp.Or(strings.ToLower(system), "unknown"), cmp.Or(goNames[machine], machine, "unknown")}
}

// A binary is a kvtune to copy.
type binary struct {
	name     string // for messages
	platform platform
	static   bool
	content  []byte
	packed   func() []byte
}

// Builds are the kvtunes that can be copied: the named one, or else this one and those that its archive put beside it.
type Builds struct {
	Named string

	mu   sync.Mutex
	read map[string]*binary
}

// check fails early on a wrong --ssh-binary, before anyone is asked for a password.
func (b *Builds) check() (err error) {
	if b.Named != "" {
		_, err = b.at(b.Named, b.Named)
	}
	return err
}

func (b *Builds) forHost(there platform, hasGlibc bool) (*binary, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return nil, err
	}
	own, err := b.at(cmp.Or(b.Named, self), cmp.Or(b.Named, "this kvtune"))
	if err != nil || (own.platform == there && (b.Named != "" || !own.static || !hasGlibc)) {
		return own, err
	}
	mismatch := func(found *binary) error {
		return fmt.Errorf("that host is %s, and %s is built for %s", there, found.name, found.platform)
	}
	if b.Named != "" {
		return nil, mismatch(own)
	}
	path := filepath.Join(filepath.Dir(self), "kvtune-"+there.os+"-"+filepath.Base(there.arch))
	switch beside, err := b.at(path, path); {
	case errors.Is(err, fs.ErrNotExist) && own.platform == there:
		return own, nil
	case errors.Is(err, fs.ErrNotExist):
		return nil, finding.WithHint(mismatch(own), "copy %s from kvtune's archive, build it in a clone with %s, or name a build with --ssh-binary", path,
			shell.Join("GOOS="+there.os, "GOARCH="+there.arch, "go", "build", "-o", path, "./cmd/kvtune"))
	case err == nil && beside.platform != there:
		return nil, mismatch(beside)
	default:
		return beside, err
	}
}

// at reads each file once, however many hosts it goes to.
func (b *Builds) at(path, name string) (*binary, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.read[path] != nil {
		return b.read[path], nil
	}
	content, err := textfile.ReadBytes(path, largestBinary)
	if err != nil {
		return nil, err
	}
	info, err := buildinfo.Read(bytes.NewReader(content))
	// Another program would be run there with kvtune's arguments.
	if err != nil || (name == path && !strings.HasSuffix(info.Path, "/cmd/kvtune")) {
		return nil, finding.WithHint(fmt.Errorf("%s is not a kvtune binary", path), "if it is a release archive, unpack it first")
	}
	found := &binary{name: name, content: content, packed: sync.OnceValue(func() []byte { return pack(content) })}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "GOOS":
			found.platform.os = setting.Value
		case "GOARCH":
			found.platform.arch = setting.Value
		case "-tags":
			found.static = strings.Contains(setting.Value, "noucx")
		}
	}
	if b.read == nil {
		b.read = map[string]*binary{}
	}
	b.read[path] = found
	return found, nil
}

func pack(content []byte) []byte {
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid, and a buffer takes every write
	_, _ = zipper.Write(content)
	_ = zipper.Close()
	return packed.Bytes()
}
