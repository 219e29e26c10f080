package remote

import (
	"bytes"
	"cmp"
	"debug/buildinfo"
	"fmt"
	"os"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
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
	content  []byte
}

// readBinary reads the file at path, or this program if path is "".
func readBinary(path string) (binary, error) {
	b := binary{name: cmp.Or(path, "this kvtune")}
	var err error
	given := path != ""
	if !given {
		if path, err = os.Executable(); err != nil {
			return b, err
		}
	}
	if b.content, err = textfile.ReadBytes(path, largestBinary); err != nil {
		return b, err
	}
	info, err := buildinfo.Read(bytes.NewReader(b.content))
	// Another program would be run there with the agent's arguments.
	if err != nil || (given && !strings.HasSuffix(info.Path, "/cmd/kvtune")) {
		return b, finding.WithHint(fmt.Errorf("%s is not a kvtune binary", path), "if it is a release archive, unpack it first")
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "GOOS":
			b.platform.os = setting.Value
		case "GOARCH":
			b.platform.arch = setting.Value
		}
	}
	return b, nil
}
